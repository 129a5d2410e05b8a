// One module, so that a worker loads one image.
#include "kernels/chain.cu"
#include "kernels/delay.cu"
#include "kernels/flip.cu"
#include "kernels/layers.cu"
#include "kernels/pattern.cu"
#include "kernels/product.cu"
#include "kernels/sm.cu"
#include "kernels/training.cu"
