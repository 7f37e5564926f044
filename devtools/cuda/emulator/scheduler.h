/* Runs blocks. A thread is a coroutine, which returns at each shuffle and barrier.
   The includer defines KEPT_REGISTERS, which last across those, and SHARED_BYTES. */
#include <stdlib.h>
#include <string.h>

#include "runtime.h"

enum { WARP = 32 };

typedef struct {
    void *resume; /* the label after the shuffle or barrier that it waits at */
    int status;
    u32 offered, distance, received;
    u64 registers[KEPT_REGISTERS];
} Thread;

typedef struct {
    u64 ntid, ctaid;
    const u64 *arguments, *regions;
    u32 votes; /* what the threads offered at the last barrier, joined by or */
    _Alignas(16) u8 shared[SHARED_BYTES + 1];
} Block;

static int thread(u64 tid, Thread *self, Block *block);

static int is_fault(int status) { return status && status < AT_SHUFFLE; }

static int agree(const Thread *a, const Thread *b) {
    return a->status == b->status && (a->status == DONE || a->resume == b->resume);
}

/* As far as the next barrier. So a warp runs ahead of later ones wherever nothing stops it. */
static int run_warp(u64 first, Thread *lanes, Block *block) {
    for (;;) {
        for (int lane = 0; lane < WARP; lane++) {
            lanes[lane].status = thread(first + lane, lanes + lane, block);
            if (is_fault(lanes[lane].status)) return lanes[lane].status;
            if (!agree(lanes, lanes + lane)) return DIVERGED;
        }
        if (lanes->status != AT_SHUFFLE) return lanes->status;
        for (int lane = 0; lane < WARP; lane++) {
            if (lanes[lane].distance >= WARP) return OUT_OF_BOUNDS;
            lanes[lane].received = lanes[lane ^ lanes[lane].distance].offered;
        }
    }
}

static int run_block(Thread *threads, Block *block) {
    memset(block->shared, 0xff, SHARED_BYTES); /* NaN */
    for (u64 tid = 0; tid < block->ntid; tid++) threads[tid].resume = 0;
    do {
        for (u64 first = 0; first < block->ntid; first += WARP) {
            int status = run_warp(first, threads + first, block);
            if (is_fault(status)) return status;
            if (!agree(threads, threads + first)) return DIVERGED;
        }
        block->votes = 0;
        for (u64 tid = 0; tid < block->ntid; tid++) block->votes |= threads[tid].offered;
    } while (threads->status == AT_BARRIER);
    return DONE;
}

/* ntid is a multiple of WARP. */
int run_blocks(u64 first, u64 end, u64 ntid, const u64 *arguments, const u64 *regions) {
    Thread *threads = calloc(ntid, sizeof(Thread));
    Block block = {ntid, first, arguments, regions};
    int status = DONE;
    for (; block.ctaid < end && !status; block.ctaid++) status = run_block(threads, &block);
    free(threads);
    return status;
}
