/* The stand-in's extension module. Importing it loads the whole chain of MIGraphX DLLs. */
typedef struct {
  long long references;
  void *type, *init;
  long long index;
  void *copy;
  const char *name, *doc;
  long long state_size;
  void *methods, *slots, *traverse, *clear, *free;
} ModuleDefinition; /* CPython's PyModuleDef, which the stable ABI fixes. */

enum { STABLE_ABI = 3 };

__declspec(dllimport) void *PyModule_Create2(ModuleDefinition *, int);

static ModuleDefinition definition = {
    .references = 1, .name = "migraphx", .doc = "A stand-in from packager's sample.", .state_size = -1};

void *PyInit_migraphx(void) { return PyModule_Create2(&definition, STABLE_ABI); }
