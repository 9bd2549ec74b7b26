/* A C99 program that calls every function of the frozen header on the CPU, with results that can be worked out by
 * hand. It stands for programs that are already built: once released, it is never changed to suit the library. */
#ifndef TILEWRIGHT_TESTS_ABI_CLIENT_H
#define TILEWRIGHT_TESTS_ABI_CLIENT_H

#include "frame.h"

void use_weights(void);
void use_elementwise(void);
void use_decoder(void);

#endif
