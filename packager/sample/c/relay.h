/* One link of the load chain: it loads the next library by name and hands on ORT's two calls. */
#pragma once
#include "ort_abi.h"

static ReleaseFactory *release_in_next;

static OrtStatus *create_in_next(const char *next, const char *name, const OrtApiBase *base,
                                 const OrtLogger *logger, OrtEpFactory **factories, size_t room,
                                 size_t *count) {
    const OrtApi *api = base->GetApi(ORT_VERSION_USED);
    void *library = load_sibling(next);
    if (!library) return FAIL(api, "cannot load ", next, " or a library that it needs: ", load_failure().chars);
    CreateFactories *create = find_function(library, "CreateEpFactories");
    release_in_next = find_function(library, "ReleaseEpFactory");
    if (!create || !release_in_next) return FAIL(api, next, " lacks CreateEpFactories or ReleaseEpFactory");
    return create(name, base, logger, factories, room, count);
}

EXPORT OrtStatus *ReleaseEpFactory(OrtEpFactory *factory) {
    return release_in_next ? release_in_next(factory) : NULL;
}
