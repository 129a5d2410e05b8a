/* Facts from /dev, /proc and /sys. They explain a failure; their absence fails nothing. */
#pragma once

#include "common/host_text.h"
#include "common/protocol.h"

#include <glob.h>

/* The host's part of the survey. The first call reads it, and must come before the driver's start, which can
 * load modules. */
const struct survey *host_facts(void);

/* Moves this process to the CPUs nearest a PCI device, within those that it is allowed. */
void host_move_near(const char *pci);

/* A known folder that holds libcuda.so.1 without the loader being told of it; or NULL. */
const char *host_find_stray_driver(void);

/* Adds the minor number of the GPU's device file, and its slot. */
void host_describe_gpu(struct gpu_info *gpu);

/* Adds the kernel's counts of the device's PCIe errors and of the host's memory errors. */
void host_read_errors(const char *pci, struct readings *readings);

/* Whether the process has exited, or sleeps where no signal reaches it. */
bool host_is_stuck(uint32_t pid);

/* After CUDA has failed to start: tries what it needs, and adds the first thing that is lacking to the
 * record. */
void host_find_lack(struct record *record, uint32_t holder_pid);

/* Lists the files below host_root() that fit a pattern. */
glob_t host_find_files(const char *pattern);
#define SCOPED_GLOB __attribute__((cleanup(globfree))) glob_t

/* After a failure: the facts about what this process has run out of. */
uint64_t host_find_shortages(void);

/* Reads every PCIe link from a device, which is a folder of /sys, up to its root port. A GPU's own link
 * slows down while it idles, so with `is_gpu` that one is taken at its best. */
struct pcie_path pcie_path_read(const char *device, bool is_gpu);
