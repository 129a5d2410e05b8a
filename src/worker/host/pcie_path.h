#pragma once

#include "common/protocol.h"

/* Reads every PCIe link from a device, which is a folder of /sys, up to its root port. A GPU's own link
 * slows down while it idles, so with `is_gpu` that one is taken at its best. */
struct pcie_path pcie_path_read(const char *device, bool is_gpu);
