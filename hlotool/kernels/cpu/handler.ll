; The XLA FFI handler around one kernel's `run_tiles`. The structs are those of xla/ffi/api/c_api.h, whose fields
; `xla/custom_calls/ffi_header.py` checks.
;
; XLA's thread pool also runs everything else, so no thread here waits for another. The tiles are parted into a
; range for each thread, whose chunks any thread may take. Each starts on its core's range, so that it finds there what
; that core cached or prefetched. Whoever finishes the last chunk completes the future, and the last to leave frees the
; job.

%Version = type { i64, ptr, i32, i32 }
%Api = type { i64, ptr, %Version, ptr, [15 x ptr] }
%List = type { i64, ptr, i64, ptr, ptr }
%Attrs = type { i64, ptr, i64, ptr, ptr, ptr }
%Frame = type { i64, ptr, ptr, ptr, i32, %List, %List, %Attrs, ptr }
%Buffer = type { i64, ptr, i32, ptr }
%Scalar = type { i32, ptr }
%Extension = type { i64, i32, ptr, ptr }
%Metadata = type { i64, %Version, i32 }
%Call = type { i64, ptr, ptr, ptr, ptr } ; the arguments of a function of the API: a size, no extension, up to 3 more

; threads, tiles done, threads inside, next work buffer, tiles to a chunk, API, future, work, results, operands.
; A cache line for each range lies before the work, and counts the tiles that are taken.
%Job = type { i64, i64, i64, i64, i64, ptr, ptr, ptr, ptr, [0 x ptr] }

; The FFI's major and minor version, cores, madvise's huge-page advice, and a function that gives the current core.
@host = external constant { i32, i32, i64, i64, ptr }
; The kernel's `run_tiles` and `sizes`. They are filled in before the first call, but after XLA has seen the handler.
@kernel = external global { ptr, ptr }
@no_memory = private constant [43 x i8] c"no memory for a generated kernel's buffers\00"

declare ptr @malloc(i64)
declare ptr @memset(ptr, i32, i64)
declare void @free(ptr)
declare i32 @madvise(ptr, i64, i32)
declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.smax.i64(i64, i64)

define ptr @handler(ptr %frame) nounwind {
  %extension.at = getelementptr %Frame, ptr %frame, i32 0, i32 1
  %extension = load ptr, ptr %extension.at
  %is_extended = icmp ne ptr %extension, null
  br i1 %is_extended, label %extended, label %execute
extended:
  %type.at = getelementptr %Extension, ptr %extension, i32 0, i32 1
  %type = load i32, ptr %type.at
  %asks_metadata = icmp eq i32 %type, 1
  br i1 %asks_metadata, label %describe, label %execute
describe:
  %metadata.at = getelementptr %Extension, ptr %extension, i32 0, i32 3
  %metadata = load ptr, ptr %metadata.at
  %version = load i64, ptr @host
  %version.at = getelementptr %Metadata, ptr %metadata, i32 0, i32 1, i32 2
  store i64 %version, ptr %version.at
  %traits.at = getelementptr %Metadata, ptr %metadata, i32 0, i32 2
  store i32 0, ptr %traits.at
  ret ptr null
execute:
  %error = call ptr @execute(ptr %frame)
  ret ptr %error
}

define private ptr @execute(ptr %frame) nounwind {
entry:
  %api.at = getelementptr %Frame, ptr %frame, i32 0, i32 2
  %api = load ptr, ptr %api.at
  %context.at = getelementptr %Frame, ptr %frame, i32 0, i32 3
  %context = load ptr, ptr %context.at
  %threads = call i64 @threads(ptr %frame, ptr %api, ptr %context)
  %job = call ptr @new_job(ptr %frame, ptr %api, i64 %threads)
  %has_job = icmp ne ptr %job, null
  br i1 %has_job, label %start, label %fail
fail:
  %resource_exhausted = inttoptr i64 8 to ptr
  %error = call ptr @ask(ptr %api, i64 0, ptr @no_memory, ptr %resource_exhausted, ptr null)
  ret ptr %error
start:
  %is_shared = icmp sgt i64 %threads, 1
  br i1 %is_shared, label %promise, label %work
promise:
  %request = alloca %Call
  store %Call { i64 40, ptr null, ptr null, ptr null, ptr null }, ptr %request
  %create.at = getelementptr %Api, ptr %api, i32 0, i32 4, i64 13
  %create = load ptr, ptr %create.at
  call ptr %create(ptr %request)
  %created.at = getelementptr %Call, ptr %request, i32 0, i32 2
  %future = load ptr, ptr %created.at
  %future.at = getelementptr %Job, ptr %job, i32 0, i32 6
  store ptr %future, ptr %future.at
  %returned.at = getelementptr %Frame, ptr %frame, i32 0, i32 8
  store ptr %future, ptr %returned.at
  br label %schedule
schedule:
  %scheduled = phi i64 [ 1, %promise ], [ %more, %schedule ]
  call ptr @ask(ptr %api, i64 11, ptr %context, ptr @work, ptr %job)
  %more = add i64 %scheduled, 1
  %is_short = icmp slt i64 %more, %threads
  br i1 %is_short, label %schedule, label %work
work:
  call void @work(ptr %job)
  ret ptr null
}

define private i64 @size(i64 %number) nounwind {
  %sizes.at = getelementptr ptr, ptr @kernel, i64 1
  %sizes = load ptr, ptr %sizes.at
  %size.at = getelementptr i64, ptr %sizes, i64 %number
  %size = load i64, ptr %size.at
  ret i64 %size
}

; Calls the API's function of that number.
define private ptr @ask(ptr %api, i64 %number, ptr %first, ptr %second, ptr %third) nounwind {
  %with_first = insertvalue %Call { i64 40, ptr null, ptr null, ptr null, ptr null }, ptr %first, 2
  %with_second = insertvalue %Call %with_first, ptr %second, 3
  %with_third = insertvalue %Call %with_second, ptr %third, 4
  %request = alloca %Call
  store %Call %with_third, ptr %request
  %function.at = getelementptr %Api, ptr %api, i32 0, i32 4, i64 %number
  %function = load ptr, ptr %function.at
  %error = call ptr %function(ptr %request)
  ret ptr %error
}

; This device's share of the cores. The call's only attribute is the number of devices that share them.
define private i64 @threads(ptr %frame, ptr %api, ptr %context) nounwind {
entry:
  %attributes.at = getelementptr %Frame, ptr %frame, i32 0, i32 7, i32 5
  %attributes = load ptr, ptr %attributes.at
  %attribute = load ptr, ptr %attributes
  %value.at = getelementptr %Scalar, ptr %attribute, i32 0, i32 1
  %value = load ptr, ptr %value.at
  %devices = load i64, ptr %value
  %cores.at = getelementptr i8, ptr @host, i64 8
  %cores = load i64, ptr %cores.at
  %share = sdiv i64 %cores, %devices
  %most = call i64 @size(i64 2) ; most threads
  %wanted = call i64 @llvm.smin.i64(i64 %share, i64 %most)
  %wants_pool = icmp sgt i64 %wanted, 1
  br i1 %wants_pool, label %pool, label %alone
pool:
  %size.at = alloca i64
  %error = call ptr @ask(ptr %api, i64 12, ptr %context, ptr %size.at, ptr null)
  %has_pool = icmp eq ptr %error, null
  br i1 %has_pool, label %shared, label %no_pool
shared:
  %size = load i64, ptr %size.at
  %available = call i64 @llvm.smin.i64(i64 %wanted, i64 %size)
  %threads = call i64 @llvm.smax.i64(i64 %available, i64 1)
  ret i64 %threads
no_pool:
  call ptr @ask(ptr %api, i64 2, ptr %error, ptr null, ptr null)
  br label %alone
alone:
  ret i64 1
}

; Helpers may outlive the call frame, so the job has its own copy of the addresses. Null if there is no memory.
define private ptr @new_job(ptr %frame, ptr %api, i64 %threads) nounwind {
entry:
  %operand_list = getelementptr %Frame, ptr %frame, i32 0, i32 5
  %result_list = getelementptr %Frame, ptr %frame, i32 0, i32 6
  %operands.count.at = getelementptr %List, ptr %operand_list, i32 0, i32 2
  %operands.count = load i64, ptr %operands.count.at
  %results.count.at = getelementptr %List, ptr %result_list, i32 0, i32 2
  %results.count = load i64, ptr %results.count.at
  %addresses = add i64 %operands.count, %results.count
  %header.end = getelementptr %Job, ptr null, i32 0, i32 9, i64 %addresses
  %header = ptrtoint ptr %header.end to i64
  %each = call i64 @size(i64 1) ; work bytes
  %all = mul i64 %each, %threads
  %counters = mul i64 %threads, 64
  %before_work = add i64 %header, %counters
  %padded = add i64 %before_work, 63
  %size = add i64 %padded, %all
  %job = call ptr @malloc(i64 %size)
  %is_allocated = icmp ne ptr %job, null
  br i1 %is_allocated, label %fill, label %done
fill:
  %job.address = ptrtoint ptr %job to i64
  %work.unaligned = add i64 %job.address, %padded
  %work.address = and i64 %work.unaligned, -64
  %work = inttoptr i64 %work.address to ptr
  %first_counter = sub i64 %work.address, %counters
  %counters.at = inttoptr i64 %first_counter to ptr
  call ptr @memset(ptr %counters.at, i32 0, i64 %counters)
  %operands = getelementptr %Job, ptr %job, i32 0, i32 9, i64 0
  %results = getelementptr ptr, ptr %operands, i64 %operands.count
  %tiles = call i64 @size(i64 0) ; tiles
  %chunks = mul i64 %threads, 16
  %chunk.floor = sdiv i64 %tiles, %chunks
  %chunk = call i64 @llvm.smax.i64(i64 %chunk.floor, i64 1)
  %with_ranges = insertvalue %Job zeroinitializer, i64 %threads, 0
  %with_threads = insertvalue %Job %with_ranges, i64 %threads, 2
  %with_chunk = insertvalue %Job %with_threads, i64 %chunk, 4
  %with_api = insertvalue %Job %with_chunk, ptr %api, 5
  %with_work = insertvalue %Job %with_api, ptr %work, 7
  %with_results = insertvalue %Job %with_work, ptr %results, 8
  store %Job %with_results, ptr %job
  call void @copy_addresses(ptr %operand_list, ptr %operands, i1 false)
  call void @copy_addresses(ptr %result_list, ptr %results, i1 true)
  br label %done
done:
  ret ptr %job
}

; XLA maps results afresh on each call. Huge pages spare most of their page faults, so large ones ask for them.
define private void @copy_addresses(ptr %list, ptr %addresses, i1 %are_results) nounwind {
entry:
  %count.at = getelementptr %List, ptr %list, i32 0, i32 2
  %count = load i64, ptr %count.at
  %buffers.at = getelementptr %List, ptr %list, i32 0, i32 4
  %buffers = load ptr, ptr %buffers.at
  %advice.at = getelementptr i8, ptr @host, i64 16
  %advice = load i32, ptr %advice.at
  br label %test
test:
  %number = phi i64 [ 0, %entry ], [ %next, %copied ]
  %is_left = icmp slt i64 %number, %count
  br i1 %is_left, label %copy, label %done
copy:
  %buffer.at = getelementptr ptr, ptr %buffers, i64 %number
  %buffer = load ptr, ptr %buffer.at
  %data.at = getelementptr %Buffer, ptr %buffer, i32 0, i32 3
  %data = load ptr, ptr %data.at
  %address.at = getelementptr ptr, ptr %addresses, i64 %number
  store ptr %data, ptr %address.at
  %has_advice = icmp ne i32 %advice, 0
  %may_advise = and i1 %are_results, %has_advice
  br i1 %may_advise, label %result, label %copied
result:
  %place = add i64 %number, 3
  %advised = call i64 @size(i64 %place) ; its bytes, if it is large
  %is_large = icmp sgt i64 %advised, 0
  br i1 %is_large, label %advise, label %copied
advise:
  %address = ptrtoint ptr %data to i64
  %page.address = and i64 %address, -4096
  %page = inttoptr i64 %page.address to ptr
  %before = and i64 %address, 4095
  %length = add i64 %before, %advised
  call i32 @madvise(ptr %page, i64 %length, i32 %advice)
  br label %copied
copied:
  %next = add i64 %number, 1
  br label %test
done:
  ret void
}

define private void @work(ptr %job) nounwind {
entry:
  %done.at = getelementptr %Job, ptr %job, i32 0, i32 1
  %inside.at = getelementptr %Job, ptr %job, i32 0, i32 2
  %buffer.at = getelementptr %Job, ptr %job, i32 0, i32 3
  %chunk.at = getelementptr %Job, ptr %job, i32 0, i32 4
  %api.at = getelementptr %Job, ptr %job, i32 0, i32 5
  %future.at = getelementptr %Job, ptr %job, i32 0, i32 6
  %work.at = getelementptr %Job, ptr %job, i32 0, i32 7
  %results.at = getelementptr %Job, ptr %job, i32 0, i32 8
  %operands = getelementptr %Job, ptr %job, i32 0, i32 9, i64 0
  %chunk = load i64, ptr %chunk.at
  %results = load ptr, ptr %results.at
  %future = load ptr, ptr %future.at
  %tiles = call i64 @size(i64 0) ; tiles
  %each = call i64 @size(i64 1) ; work bytes
  %offset = atomicrmw add ptr %buffer.at, i64 %each monotonic
  %all_work = load ptr, ptr %work.at
  %work = getelementptr i8, ptr %all_work, i64 %offset
  %ranges = load i64, ptr %job
  %core_of.at = getelementptr i8, ptr @host, i64 24
  %core_of = load ptr, ptr %core_of.at
  %core = call i32 %core_of()
  %home = zext i32 %core to i64
  br label %visit
visit:
  %visited = phi i64 [ 0, %entry ], [ %more, %exhausted ]
  %unwrapped = add i64 %home, %visited
  %range = urem i64 %unwrapped, %ranges
  %following = add i64 %range, 1
  %start.scaled = mul i64 %range, %tiles
  %stop.scaled = mul i64 %following, %tiles
  %start = udiv i64 %start.scaled, %ranges
  %stop = udiv i64 %stop.scaled, %ranges
  %counter.offset = mul i64 %following, -64
  %counter = getelementptr i8, ptr %all_work, i64 %counter.offset
  br label %take
take:
  %taken = atomicrmw add ptr %counter, i64 %chunk monotonic
  %first = add i64 %start, %taken
  %is_left = icmp slt i64 %first, %stop
  br i1 %is_left, label %run, label %exhausted
exhausted:
  %more = add i64 %visited, 1
  %has_unvisited = icmp slt i64 %more, %ranges
  br i1 %has_unvisited, label %visit, label %leave
run:
  %end = add i64 %first, %chunk
  %limit = call i64 @llvm.smin.i64(i64 %end, i64 %stop)
  %run_tiles = load ptr, ptr @kernel
  call void %run_tiles(ptr %operands, ptr %results, ptr %work, i64 %first, i64 %limit)
  %ran = sub i64 %limit, %first
  %done.before = atomicrmw add ptr %done.at, i64 %ran acq_rel
  %done = add i64 %done.before, %ran
  %is_last = icmp eq i64 %done, %tiles
  %has_future = icmp ne ptr %future, null
  %completes = and i1 %is_last, %has_future
  br i1 %completes, label %complete, label %take
complete:
  %api = load ptr, ptr %api.at
  call ptr @ask(ptr %api, i64 14, ptr %future, ptr null, ptr null)
  br label %leave
leave:
  %inside = atomicrmw sub ptr %inside.at, i64 1 acq_rel
  %is_alone = icmp eq i64 %inside, 1
  br i1 %is_alone, label %release, label %gone
release:
  call void @free(ptr %job)
  br label %gone
gone:
  ret void
}
