"""The libraries of NVIDIA's driver and CUDA toolkit, with cuDNN, NCCL and TensorRT."""

from packager.gpus import Runtime

_STEMS = (
    r"cuda|nvcuda|nvml|nvapi|nvcuvid|nvencodeapi|nvidia-[\w-]+|nvoptix|cudart|cublas(lt)?|cudnn\w*|cudss|cudla"
    r"|cufft(w|mp)?|cufile(_rdma)?|cupti|curand|cusolver(mg|mp)?|cusparse(lt)?|cutensor(mg)?|nccl|npp[a-z]+"
    r"|nvblas|nvfatbin|nvjitlink|nvjpeg|nvrtc(-builtins)?|nvshmem_host|nvtoolsext|nvvm|nvperf_(host|target)"
    r"|nvinfer\w*|nvonnxparser|custatevec|cutensornet|cudensitymat"
)
CUDA = Runtime(
    name="cuda",
    label="CUDA",
    libraries=rf"(lib)?({_STEMS})([_.]?\d+)*\.(dll|so(\.\d+)*)",
    packages=r"nvidia-(?!ml-py).*|cuda-toolkit|tensorrt.*|cu(tensor|quantum|statevec).*|torch",
    driver_only=(
        *("libcuda.", "nvcuda.", "libnvidia-", "nvml.", "libnvcuvid", "nvcuvid"),
        *("libnvoptix", "nvapi", "nvencodeapi"),
    ),
    variables=("CUDA_HOME", "CUDA_PATH", "CUDA_PATH_V*", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"),
    loads={
        "libnvrtc.so*": "libnvrtc-builtins*.so*",
        "libnvrtc-????????.so*": "libnvrtc-builtins*.so*",
        "nvrtc64_*.dll": "nvrtc-builtins64_*.dll",
    },
)
