/* hip-backend.dll: what the umbrella loads. It loads the plugin. */
#include "relay.h"

EXPORT OrtStatus *CreateEpFactories(const char *name, const OrtApiBase *base, const OrtLogger *logger,
                                    OrtEpFactory **factories, size_t room, size_t *count) {
    return create_in_next(LIBRARY_PREFIX "hipgpu" LIBRARY_SUFFIX, name, base, logger, factories, room, count);
}
