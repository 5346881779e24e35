/* amdgpu-ep.dll: what OGA loads. It starts the HIP runtime, then the backend. */
#include "relay.h"

int hipInit(unsigned flags);

EXPORT OrtStatus *CreateEpFactories(const char *name, const OrtApiBase *base, const OrtLogger *logger,
                                    OrtEpFactory **factories, size_t room, size_t *count) {
#ifdef _WIN32
    /* A call through a delay import would crash if the DLL were absent. */
    if (!load_sibling("amdhip64_7.dll") && !LoadLibraryExW(L"amdhip64_7.dll", NULL, 0))
        return FAIL(base->GetApi(ORT_VERSION_USED),
                    "cannot load amdhip64_7.dll, which the graphics driver supplies: ", load_failure().chars);
#endif
    hipInit(0);
    const char *backend = LIBRARY_PREFIX "hip-backend" LIBRARY_SUFFIX;
    return create_in_next(backend, name, base, logger, factories, room, count);
}
