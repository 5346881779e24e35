"""The libraries of a ROCm installation, or on Windows of the HIP SDK."""

from packager.gpus import Runtime

_STEMS = (
    r"amdhip64|amd_comgr|amd_smi|amdocl64|hsa-(runtime64|amd-aqlprofile64)|hsakmt|drm(_amdgpu)?|rccl|miopen"
    r"|hip(blas(lt)?|dnn_backend|fftw?|rand|rtc(-builtins)?|solver|sparse(lt)?|tensor|file)|migraphx\w*|origami"
    r"|roc(alution(_hip)?|blas|decode|fft|jpeg|rand|roller|shmem|solver|sparse|tracer64|tx64|profiler[\w-]*)"
    r"|rocm(-core|-dbgapi|_smi64|_kpack|_sysdeps_\w+)"
)
ROCM = Runtime(
    name="rocm",
    label="ROCm",
    libraries=rf"(lib)?({_STEMS})(_?\d+)*\.(dll|so(\.\d+)*)",
    packages=r"rocm(-sdk-.*)?|torch",
    variables=("ROCM_PATH", "ROCM_HOME", "HIP_PATH*", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"),
)
