/* The plugin's "device" memory. It is host memory, but ORT and OGA copy to and from it as for a GPU. */
#pragma once
#include "ort_abi.h"

enum { AMD_VENDOR_ID = 0x1002 };

static const OrtApi *api;
static const OrtEpApi *ep_api;
static OrtAllocator *host;
static OrtMemoryInfo *device_memory;

static OrtStatus *connect_to_ort(const OrtApiBase *base) {
    if (device_memory) return NULL;
    api = base->GetApi(ORT_VERSION_USED);
    ep_api = api->GetEpApi();
    TRY(api->GetAllocatorWithDefaultOptions(&host));
    return api->CreateMemoryInfo_V2("Hip", OrtMemoryInfoDeviceType_GPU, AMD_VENDOR_ID, 0,
                                    OrtDeviceMemoryType_DEFAULT, 0, OrtDeviceAllocator, &device_memory);
}

static void *allocate(OrtAllocator *self, size_t size) { return host->Alloc(host, size); }
static void release(OrtAllocator *self, void *block) { host->Free(host, block); }
static const OrtMemoryInfo *describe_memory(const OrtAllocator *self) { return device_memory; }

static OrtAllocator device_allocator = {ORT_VERSION_USED, allocate, release, describe_memory, allocate};

static bool can_copy(const OrtDataTransferImpl *self, const OrtMemoryDevice *from, const OrtMemoryDevice *to) {
    const OrtMemoryDevice *device = ep_api->MemoryInfo_GetMemoryDevice(device_memory);
    return ep_api->MemoryDevice_AreEqual(from, device) || ep_api->MemoryDevice_AreEqual(to, device);
}

static OrtStatus *copy_tensors(OrtDataTransferImpl *self, const OrtValue **sources, OrtValue **destinations,
                               void *streams, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const void *from;
        void *to;
        size_t size;
        TRY(api->GetTensorData(sources[i], &from));
        TRY(api->GetTensorMutableData(destinations[i], &to));
        TRY(api->GetTensorSizeInBytes(sources[i], &size));
        memcpy(to, from, size);
    }
    return NULL;
}

static void keep_transfer(OrtDataTransferImpl *self) {}

static OrtDataTransferImpl device_transfer = {ORT_VERSION_USED, keep_transfer, can_copy, copy_tensors};
