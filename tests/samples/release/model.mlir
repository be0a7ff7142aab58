module @jit_step attributes {mhlo.num_partitions = 3 : i32, mhlo.num_replicas = 1 : i32} {
  sdy.mesh @mesh = <["z"=3]> {stablehlo.mesh = {axes = [{name = "z", size = 3 : i64}]}}
  func.func public @main(%arg0: tensor<96x120x144xcomplex<f32>> {sdy.sharding = #sdy.sharding<@mesh, [{"z"}, {}, {}]>}, %arg1: tensor<60x60xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"z"}, {}]>}, %arg2: tensor<30x6xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"z"}, {}]>}) -> (tensor<288x40x144xcomplex<f32>> {jax.result_info = "result[0]"}, tensor<180x20xf32> {jax.result_info = "result[1]"}, tensor<90x2xf32> {jax.result_info = "result[2]"}) {
    %0:3 = sdy.manual_computation(%arg0, %arg1, %arg2) in_shardings=[<@mesh, [{"z"}, {}, {}]>, <@mesh, [{"z"}, {}]>, <@mesh, [{"z"}, {}]>] out_shardings=[<@mesh, [{"z"}, {}, {}]>, <@mesh, [{"z"}, {}]>, <@mesh, [{"z"}, {}]>] manual_axes={"z"} (%arg3: tensor<32x120x144xcomplex<f32>>, %arg4: tensor<20x60xf32>, %arg5: tensor<10x6xf32>) {
      %1 = func.call @fft(%arg3) : (tensor<32x120x144xcomplex<f32>>) -> tensor<32x120x144xcomplex<f32>>
      %2 = stablehlo.transpose %1, dims = [0, 2, 1] : (tensor<32x120x144xcomplex<f32>>) -> tensor<32x144x120xcomplex<f32>>
      %3 = func.call @fft_0(%2) : (tensor<32x144x120xcomplex<f32>>) -> tensor<32x144x120xcomplex<f32>>
      %4 = stablehlo.transpose %3, dims = [0, 2, 1] : (tensor<32x144x120xcomplex<f32>>) -> tensor<32x120x144xcomplex<f32>>
      %5 = "stablehlo.all_to_all"(%4) <{channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, concat_dimension = 0 : i64, replica_groups = dense<[[0, 1, 2]]> : tensor<1x3xi64>, split_count = 3 : i64, split_dimension = 1 : i64}> : (tensor<32x120x144xcomplex<f32>>) -> tensor<96x40x144xcomplex<f32>>
      %6 = stablehlo.transpose %5, dims = [1, 2, 0] : (tensor<96x40x144xcomplex<f32>>) -> tensor<40x144x96xcomplex<f32>>
      %7 = func.call @fft_1(%6) : (tensor<40x144x96xcomplex<f32>>) -> tensor<40x144x96xcomplex<f32>>
      %8 = stablehlo.transpose %7, dims = [2, 0, 1] : (tensor<40x144x96xcomplex<f32>>) -> tensor<96x40x144xcomplex<f32>>
      %9 = "stablehlo.all_to_all"(%arg4) <{channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, concat_dimension = 0 : i64, replica_groups = dense<[[0, 1, 2]]> : tensor<1x3xi64>, split_count = 3 : i64, split_dimension = 1 : i64}> : (tensor<20x60xf32>) -> tensor<60x20xf32>
      %10 = "stablehlo.all_to_all"(%arg5) <{channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, concat_dimension = 0 : i64, replica_groups = dense<[[0, 1, 2]]> : tensor<1x3xi64>, split_count = 3 : i64, split_dimension = 1 : i64}> : (tensor<10x6xf32>) -> tensor<30x2xf32>
      %c = stablehlo.constant dense<0> : tensor<i32>
      %11:2 = stablehlo.while(%iterArg = %c, %iterArg_0 = %9) : tensor<i32>, tensor<60x20xf32>
      cond {
        %c_1 = stablehlo.constant dense<4> : tensor<i32>
        %12 = stablehlo.compare LT, %iterArg, %c_1, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %12 : tensor<i1>
      } do {
        %12 = func.call @closed_call(%iterArg_0) : (tensor<60x20xf32>) -> tensor<60x20xf32>
        %c_1 = stablehlo.constant dense<1> : tensor<i32>
        %13 = stablehlo.add %iterArg, %c_1 : tensor<i32>
        stablehlo.return %13, %12 : tensor<i32>, tensor<60x20xf32>
      }
      sdy.return %8, %11#1, %10 : tensor<96x40x144xcomplex<f32>>, tensor<60x20xf32>, tensor<30x2xf32>
    } : (tensor<96x120x144xcomplex<f32>>, tensor<60x60xf32>, tensor<30x6xf32>) -> (tensor<288x40x144xcomplex<f32>>, tensor<180x20xf32>, tensor<90x2xf32>)
    return %0#0, %0#1, %0#2 : tensor<288x40x144xcomplex<f32>>, tensor<180x20xf32>, tensor<90x2xf32>
  }
  func.func private @fft(%arg0: tensor<32x120x144xcomplex<f32>>) -> tensor<32x120x144xcomplex<f32>> {
    %0 = stablehlo.fft %arg0, type = IFFT, length = [144] : (tensor<32x120x144xcomplex<f32>>) -> tensor<32x120x144xcomplex<f32>>
    return %0 : tensor<32x120x144xcomplex<f32>>
  }
  func.func private @fft_0(%arg0: tensor<32x144x120xcomplex<f32>>) -> tensor<32x144x120xcomplex<f32>> {
    %0 = stablehlo.fft %arg0, type = IFFT, length = [120] : (tensor<32x144x120xcomplex<f32>>) -> tensor<32x144x120xcomplex<f32>>
    return %0 : tensor<32x144x120xcomplex<f32>>
  }
  func.func private @fft_1(%arg0: tensor<40x144x96xcomplex<f32>>) -> tensor<40x144x96xcomplex<f32>> {
    %0 = stablehlo.fft %arg0, type = IFFT, length = [96] : (tensor<40x144x96xcomplex<f32>>) -> tensor<40x144x96xcomplex<f32>>
    return %0 : tensor<40x144x96xcomplex<f32>>
  }
  func.func private @closed_call(%arg0: tensor<60x20xf32>) -> tensor<60x20xf32> {
    %0 = stablehlo.multiply %arg0, %arg0 : tensor<60x20xf32>
    %cst = stablehlo.constant dense<1.000000e+00> : tensor<f32>
    %1 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<60x20xf32>
    %2 = stablehlo.add %0, %1 : tensor<60x20xf32>
    return %2 : tensor<60x20xf32>
  }
}
