// One module, so that a worker loads one image.
#include "kernels/chain.cu"
#include "kernels/delay.cu"
#include "kernels/flip.cu"
#include "kernels/pattern.cu"
#include "kernels/product.cu"
