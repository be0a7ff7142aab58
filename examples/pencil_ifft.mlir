module @jit_pencil_ifft attributes {mhlo.num_partitions = 8 : i32, mhlo.num_replicas = 1 : i32} {
  sdy.mesh @mesh = <["rows"=4, "columns"=2]> {stablehlo.mesh = {axes = [{name = "rows", size = 4 : i64}, {name = "columns", size = 2 : i64}]}}
  func.func public @main(%arg0: tensor<2048x2048x2048xcomplex<f32>> {sdy.sharding = #sdy.sharding<@mesh, [{"rows"}, {"columns"}, {}]>}) -> (tensor<2048x2048x2048xcomplex<f32>> {jax.result_info = "result"}) {
    %0 = sdy.manual_computation(%arg0) in_shardings=[<@mesh, [{"rows"}, {"columns"}, {}]>] out_shardings=[<@mesh, [{"rows"}, {"columns"}, {}]>] manual_axes={"rows", "columns"} (%arg1: tensor<512x1024x2048xcomplex<f32>>) {
      %1 = func.call @fft(%arg1) : (tensor<512x1024x2048xcomplex<f32>>) -> tensor<512x1024x2048xcomplex<f32>>
      %2 = "stablehlo.all_to_all"(%1) <{channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, concat_dimension = 0 : i64, replica_groups = dense<[[0, 2, 4, 6], [1, 3, 5, 7]]> : tensor<2x4xi64>, split_count = 4 : i64, split_dimension = 2 : i64}> : (tensor<512x1024x2048xcomplex<f32>>) -> tensor<2048x1024x512xcomplex<f32>>
      %3 = stablehlo.transpose %2, dims = [1, 2, 0] : (tensor<2048x1024x512xcomplex<f32>>) -> tensor<1024x512x2048xcomplex<f32>>
      %4 = func.call @fft_0(%3) : (tensor<1024x512x2048xcomplex<f32>>) -> tensor<1024x512x2048xcomplex<f32>>
      %5 = "stablehlo.all_to_all"(%4) <{channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, concat_dimension = 0 : i64, replica_groups = dense<[[0, 1], [2, 3], [4, 5], [6, 7]]> : tensor<4x2xi64>, split_count = 2 : i64, split_dimension = 2 : i64}> : (tensor<1024x512x2048xcomplex<f32>>) -> tensor<2048x512x1024xcomplex<f32>>
      %6 = stablehlo.transpose %5, dims = [1, 2, 0] : (tensor<2048x512x1024xcomplex<f32>>) -> tensor<512x1024x2048xcomplex<f32>>
      %7 = func.call @fft(%6) : (tensor<512x1024x2048xcomplex<f32>>) -> tensor<512x1024x2048xcomplex<f32>>
      sdy.return %7 : tensor<512x1024x2048xcomplex<f32>>
    } : (tensor<2048x2048x2048xcomplex<f32>>) -> tensor<2048x2048x2048xcomplex<f32>>
    return %0 : tensor<2048x2048x2048xcomplex<f32>>
  }
  func.func private @fft(%arg0: tensor<512x1024x2048xcomplex<f32>>) -> tensor<512x1024x2048xcomplex<f32>> {
    %0 = stablehlo.fft %arg0, type = IFFT, length = [2048] : (tensor<512x1024x2048xcomplex<f32>>) -> tensor<512x1024x2048xcomplex<f32>>
    return %0 : tensor<512x1024x2048xcomplex<f32>>
  }
  func.func private @fft_0(%arg0: tensor<1024x512x2048xcomplex<f32>>) -> tensor<1024x512x2048xcomplex<f32>> {
    %0 = stablehlo.fft %arg0, type = IFFT, length = [2048] : (tensor<1024x512x2048xcomplex<f32>>) -> tensor<1024x512x2048xcomplex<f32>>
    return %0 : tensor<1024x512x2048xcomplex<f32>>
  }
}
