/* The least that any check with these libraries must do: open a context, and start NCCL beside cuBLASLt. */
#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <nccl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

static void *start_nccl(void *started)
{
    ncclUniqueId id;
    ncclComm_t comm;
    *(bool *)started =
        ncclGetUniqueId(&id) == ncclSuccess && ncclCommInitRank(&comm, 1, id, 0) == ncclSuccess;
    return NULL;
}

/* It sets itself up at the first query. */
static bool start_cublas(void)
{
    enum { SIDE = 1024 };
    cublasLtHandle_t library;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t square;
    cublasLtMatmulPreference_t preference;
    cublasLtMatmulHeuristicResult_t choice;
    int count = 0;
    return !cublasLtCreate(&library) &&
           !cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F) &&
           !cublasLtMatrixLayoutCreate(&square, CUDA_R_32F, SIDE, SIDE, SIDE) &&
           !cublasLtMatmulPreferenceCreate(&preference) &&
           !cublasLtMatmulAlgoGetHeuristic(library, operation, square, square, square, square, preference, 1,
                                           &choice, &count) &&
           count == 1;
}

int main(void)
{
    pthread_t thread;
    bool has_nccl = false;
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    setenv("NCCL_RAS_ENABLE", "0", 1);
    if (cudaFree(NULL) != cudaSuccess || pthread_create(&thread, NULL, start_nccl, &has_nccl) != 0)
        return 1;
    const bool has_cublas = start_cublas();
    pthread_join(thread, NULL);
    _exit(has_nccl && has_cublas ? 0 : 1);
}
