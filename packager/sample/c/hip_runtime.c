/* amdhip64_7.dll: a HIP runtime that only lists made-up GPUs, those in PACKAGER_SAMPLE_GPUS. */
#include "hip_abi.h"

enum { MOST_GPUS = 8, HIP_VERSION = 70000000 /* 7.0.0 */ };

static size_t split_at_commas(Text *text, const char **words) {
    size_t count = 0;
    for (char *letter = text->chars; *letter && count < MOST_GPUS;) {
        words[count++] = letter;
        while (*letter && *letter != ',') letter++;
        if (*letter) *letter++ = 0;
    }
    return count;
}

/* Fills in the architectures that HIP_VISIBLE_DEVICES leaves visible, in its order. */
static int visible_gpus(Text *architectures) {
    Text listed = environment_variable("PACKAGER_SAMPLE_GPUS");
    if (same(listed.chars, "none")) return 0;
    if (!listed.length) listed = JOIN("gfx1151");
    Text visible = environment_variable("HIP_VISIBLE_DEVICES");
    if (!visible.length) visible = JOIN("0,1,2,3,4,5,6,7");

    const char *gpus[MOST_GPUS], *indexes[MOST_GPUS];
    size_t gpu_count = split_at_commas(&listed, gpus), index_count = split_at_commas(&visible, indexes);
    size_t count = 0;
    for (; count < index_count; count++) {
        size_t index = (size_t)(indexes[count][0] - '0');
        if (index >= gpu_count || indexes[count][1]) break;
        architectures[count] = JOIN(gpus[index]);
    }
    return (int)count;
}

static void copy_text(char *to, size_t size, Text text) {
    if (text.length >= size) text.length = size - 1;
    memcpy(to, text.chars, text.length);
    to[text.length] = 0;
}

EXPORT int hipGetDeviceCount(int *count) {
    Text architectures[MOST_GPUS];
    if (!count) return hipErrorInvalidValue;
    *count = visible_gpus(architectures);
    return *count ? hipSuccess : hipErrorNoDevice;
}

EXPORT int hipInit(unsigned flags) {
    int count;
    return flags ? hipErrorInvalidValue : hipGetDeviceCount(&count);
}

EXPORT int hipGetDevicePropertiesR0600(hipDeviceProp_tR0600 *properties, int device) {
    Text architectures[MOST_GPUS];
    if (!properties) return hipErrorInvalidValue;
    if (device < 0 || device >= visible_gpus(architectures)) return hipErrorInvalidDevice;
    *properties = (hipDeviceProp_tR0600){.totalGlobalMem = (size_t)1 << 30};
    copy_text(properties->name, sizeof properties->name, JOIN("packager sample stand-in (no GPU)"));
    copy_text(properties->gcnArchName, sizeof properties->gcnArchName, architectures[device]);
    return hipSuccess;
}

EXPORT int hipDeviceGetName(char *name, int size, int device) {
    hipDeviceProp_tR0600 properties;
    if (!name || size < 1) return hipErrorInvalidValue;
    int error = hipGetDevicePropertiesR0600(&properties, device);
    if (!error) copy_text(name, (size_t)size, JOIN(properties.name));
    return error;
}

EXPORT int hipRuntimeGetVersion(int *version) {
    if (!version) return hipErrorInvalidValue;
    *version = HIP_VERSION;
    return hipSuccess;
}

EXPORT int hipDriverGetVersion(int *version) { return hipRuntimeGetVersion(version); }

EXPORT const char *hipGetErrorString(int error) {
    switch (error) {
    case hipSuccess: return "no error";
    case hipErrorInvalidValue: return "invalid argument";
    case hipErrorNoDevice: return "no ROCm-capable device is detected";
    case hipErrorInvalidDevice: return "invalid device ordinal";
    default: return "unknown error";
    }
}
