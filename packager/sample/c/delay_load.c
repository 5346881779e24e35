/* What delayimp.lib does: the linker's thunks call this on the first use of a delay import. */
#include <stdint.h>

typedef struct {
    uint32_t attributes, dll_name, module, address_table, name_table;
} DelayDescriptor;

extern char __ImageBase[];
void *__stdcall LoadLibraryA(const char *name);
void *__stdcall GetProcAddress(void *module, const char *name);

void *__stdcall __delayLoadHelper2(const DelayDescriptor *dll, void **slot) {
    void **module = (void **)(__ImageBase + dll->module);
    if (!*module) *module = LoadLibraryA(__ImageBase + dll->dll_name);
    if (!*module) return 0;

    intptr_t *names = (intptr_t *)(__ImageBase + dll->name_table);
    intptr_t entry = names[slot - (void **)(__ImageBase + dll->address_table)];
    /* The top bit marks an ordinal. A name follows a two-byte hint. */
    const char *name = entry < 0 ? (const char *)(entry & 0xffff) : __ImageBase + entry + 2;
    return *slot = GetProcAddress(*module, name);
}
