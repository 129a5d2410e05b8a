/* The tables of options and of output formats. Their names are interface: add, never change. */
#pragma once

#include "common/text.h"

/* X(name, option, help). The path is options.outputs[OUTPUT_name], and output/name.c defines name_render. */
#define OUTPUTS(X) \
    X(report, "report", "write the full JSON report, atomically; - puts it in place of the line") \
    X(prometheus, "prometheus", "write metrics for node_exporter, atomically") \
    X(hosts, "healthy-out", "write the healthy hosts, one to a line")

/* X(type and field in struct options, name, its value in --help, help, parser, more of struct option).
 * A drill has no twin, since it must never come from a forgotten variable. --help follows this order, and
 * ends with the output formats. */
#define OPTIONS(X) \
    X(int64_t, budget_ms, "budget", "D", \
      "hard limit on everything (default 60s plus --burn; more from 5 nodes): 500ms, 1.5m", option_duration, \
      .heading = "What to test") \
    X(bool, wait, "wait", NULL, "retry what may still be starting, while enough budget is left", \
      option_switch) \
    X(int64_t, burn_ms, "burn", "D", "then keep the GPUs under verified load for this long", \
      option_duration, .least = 1000, .takes_zero = true) \
    X(uint32_t, only, "only", "LIST", "run only these checks or families; driver always runs", \
      option_checks, .list = true) \
    X(uint32_t, skip, "skip", "LIST", "leave these checks or families out; all is an off switch", \
      option_checks, .list = true) \
    X(struct gpu_name[RANK_LIMIT], gpus, "gpus", "LIST", \
      "test only these: all, indices as nvidia-smi's, 0-3, UUIDs, PCI addresses, /dev/nvidia2", option_gpu, \
      .list = true) \
    X(bool, shared, "shared", NULL, "others use these GPUs: small footprint, no failure for speed", \
      option_switch) \
    X(char[TEXT_BYTES], libs, "libs", "auto|FOLDERS", \
      "also test the image's own CUDA runtime, cuBLAS and NCCL", option_text, 1, TEXT_BYTES - 1) \
    X(uint64_t, seed, "seed", "N", "seed of the test data (default random)", option_seed) \
    X(uint32_t, expect_gpus, "expect-gpus", "N", "fail if CUDA shows fewer GPUs", option_count, 1, \
      RANK_LIMIT, .heading = "What to demand") \
    X(uint32_t, expect_rdma, "expect-rdma", "N", \
      "fail with fewer usable RDMA rails; sends data through each", option_count, 0, 1024) \
    X(double[METRIC_COUNT], minimum, "min", "METRIC=VALUE", "fail below this floor; repeatable", \
      option_minimum, .list = true) \
    X(bool, allow_no_gpu, "allow-no-gpu", NULL, "only warn if no NVIDIA GPU is on the bus", option_switch) \
    X(bool, strict, "strict", NULL, "warnings fail", option_switch) \
    X(bool[REASON_COUNT], tolerated, "tolerate", "LIST", "these reasons or statuses, or all, only warn", \
      option_tolerated, .list = true) \
    X(uint32_t, nodes, "nodes", "N", "run across this many nodes, at most 4096", option_count, 1, \
      NODE_LIMIT, .heading = "Across nodes") \
    X(char[NAME_BYTES], master, "master", "HOST[:PORT]", "where node 0 listens (default port 29517)", \
      option_endpoint) \
    X(int32_t, node_rank, "node-rank", "R", \
      "this node's number (default: the master leads and numbers the rest)", option_count, 0, \
      NODE_LIMIT - 1) \
    X(char[JOB_BYTES], job, "job", "ID", "only nodes with the same id join", option_text, 0, JOB_BYTES - 1) \
    X(bool, cluster, "cluster", NULL, "take those four from the launcher's variables", option_switch) \
    X(int64_t, join_timeout_ms, "join-timeout", "D", "how long to wait for peers (default half the budget)", \
      option_duration) \
    X(uint32_t, min_nodes, "min-nodes", "K", "leave culprits out, and pass if this many nodes remain", \
      option_count, 1, NODE_LIMIT) \
    X(struct drill_option[DRILL_LIMIT], drills, "inject", "CHECK[:KIND][@GPU]", \
      "a drill; KIND is wrong (default), slow=P, hang or crash", option_drill, .list = true, \
      .no_twin = true, .heading = "Drills") \
    X(uint32_t, rehearse, "rehearse", "N", "rehearse a cluster with N ranks on each GPU", option_count, 1, \
      RANK_LIMIT, .no_twin = true) \
    X(bool, list, "list", NULL, "list the checks and their metrics", option_switch, .no_twin = true, \
      .heading = "About this file") \
    X(bool, help, "help", NULL, "print this help", option_switch, .no_twin = true, .letter = 'h') \
    X(bool, version, "version", NULL, "print what this file was built from", option_switch, .no_twin = true) \
    X(bool, quiet, "quiet", NULL, "print only the line", option_switch, .letter = 'q', .heading = "Output") \
    X(bool, verbose, "verbose", NULL, "also print every step and the workers' logs", option_switch, \
      .letter = 'v') \
    X(bool, brief, "brief", NULL, "keep the line within 1024 bytes, as srun needs", option_switch) \
    X(struct label[LABEL_LIMIT], labels, "label", "KEY=VALUE", \
      "copy this to the report and the metrics; repeatable", option_label)

/* A row of the table, and its parser, which returns false with the cause in `options->error`. */
struct option;
struct options;
typedef bool option_parser(struct options *options, const struct option *option, char *text);

struct option {
    size_t offset; /* of its field */
    const char *name;
    const char *value; /* NULL for a switch */
    const char *help;
    option_parser *parse;
    uint32_t least; /* of a count, of a time in ms, or of a text's length */
    uint32_t most;
    bool list;       /* the parser gets one item at a time */
    bool takes_zero; /* for none */
    bool no_twin;
    char letter;
    const char *heading; /* of the group in --help that begins here */
};

PRINTF_LIKE(2, 3) bool option_reject(struct options *options, const char *format, ...);

option_parser option_switch, option_count, option_duration, option_text, option_seed, option_endpoint,
    option_checks, option_gpu, option_minimum, option_tolerated, option_drill, option_label;
