/* Compiled as strict C99 with padding as an error: a field added in a struct's padding would not change its size. */
#include <tilewright/tilewright.h>
