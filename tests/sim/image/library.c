/* The image's libraries for --libs, over the simulator's memory, which is the host's. Each is this file under
 * another name, built with its VERSION as major * 10000 + minor * 100 + patch. FAKE_FAULT plants a fault. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int planted(const char *fault)
{
    const char *setting = getenv("FAKE_FAULT");
    return setting != NULL && strcmp(setting, fault) == 0;
}

__attribute__((constructor)) static void on_load(void)
{
#ifdef ON_LOAD
    ON_LOAD;
#endif
}

#if defined(CUDART)

int cudaRuntimeGetVersion(int *version)
{
    *version = VERSION / 10000 * 1000 + VERSION / 100 % 100 * 10;
    return 0;
}

int cudaMemsetAsync(void *address, int value, size_t bytes, void *stream)
{
    memset(address, value, planted("short_fill") ? bytes - 1 : bytes);
    return planted("old_driver") ? 35 : 0;
}

#elif defined(CUBLASLT)

int cublasLtGetProperty(int part, int *value)
{
    *value = part == 0 ? VERSION / 10000 : part == 1 ? VERSION / 100 % 100 : VERSION % 100;
    return 0;
}

#elif defined(CUBLAS)

int cublasLtGetProperty(int part, int *value);

int cublasGetProperty(int part, int *value)
{
    return cublasLtGetProperty(part, value);
}

int cublasCreate_v2(void **handle)
{
    return planted("no_handle");
}

int cublasSetStream_v2(void *handle, void *stream)
{
    return 0;
}

int cublasSgemm_v2(void *handle, int transpose_a, int transpose_b, int m, int n, int k, const float *alpha,
                   const float *a, int lda, const float *b, int ldb, const float *beta, float *c, int ldc)
{
    for (int row = 0; row < m; row++) {
        for (int column = 0; column < n; column++) {
            float sum = 0;
            for (int i = 0; i < k; i++)
                sum += a[row + i * lda] * b[i + column * ldb];
            c[row + column * ldc] = *alpha * sum;
        }
    }
    c[m * n - 1] += planted("wrong_product");
    return transpose_a != 0 || transpose_b != 0 || *beta != 0 ? 15 : 0;
}

#else

struct id {
    char bytes[128];
};

static const void *from;
static void *to;
static size_t floats;
static int ranks = 1;

int ncclGetVersion(int *version)
{
    *version = VERSION;
    return 0;
}

/* The worker has a function of this name too. The call below must come here. */
int ncclGetUniqueId(struct id *id)
{
    strcpy(id->bytes, "the image's");
    return 0;
}

int ncclCommInitRank(void **comm, int size, struct id id, int rank)
{
    static const char warning[] =
        "NCCL WARN Cuda failure 'CUDA driver version is insufficient for CUDA runtime version'\n";
    struct id own;
    ncclGetUniqueId(&own);
    if (planted("newer_nccl"))
        return write(STDOUT_FILENO, warning, sizeof warning - 1) > 0;
    return strcmp(id.bytes, own.bytes) != 0 || size != 1 || rank != 0 ? 4 : 0;
}

int ncclCommInitAll(void **comms, int size, const int *devices)
{
    ranks = size;
    return size == 2 && devices[0] != devices[1] ? 0 : 4;
}

/* Only the maximum of equal buffers. */
int ncclAllReduce(const void *in, void *out, size_t count, int type, int operation, void *comm, void *stream)
{
    memcpy(out, in, planted("large_messages") ? count : count * 8);
    return type == 5 && operation == 2 ? 0 : 4;
}

int ncclGroupStart(void)
{
    floats = 0;
    return 0;
}

#ifndef NO_SEND
int ncclSend(const void *buffer, size_t count, int type, int peer, void *comm, void *stream)
{
    from = buffer;
    return type == 7 && peer == ranks - 1 ? 0 : 4;
}
#endif

int ncclRecv(void *buffer, size_t count, int type, int peer, void *comm, void *stream)
{
    to = buffer;
    floats = count;
    return type == 7 && peer == 0 ? 0 : 4;
}

int ncclGroupEnd(void)
{
    if (!planted("no_kernel"))
        memcpy(to, from, floats * sizeof(float));
    return ranks > 1 && planted("two_ranks");
}

#if VERSION >= 29000
int ncclCommRegister(void)
{
    return 0;
}
#endif

#endif
