// The core's clock and external memory. Everything else is in Python; see machine.py.
#include <algorithm>
#include <deque>
#include <random>

#include "model.h"

struct Timing {  // As rtl.config.MemoryConfig, in the order that machine.py gives.
    int64_t latency, beat_cycles, row_beats, row_change_cycles, turnaround_cycles;
    int64_t refresh_interval, refresh_cycles;
};

struct Burst {
    uint64_t address, beats;
    bool write;
    int64_t earliest;
};

struct Bench {
    Model core;
    uint64_t *memory;
    Timing timing;
    bool stalls;
    std::mt19937_64 random;
    std::deque<Burst> bursts;
    int64_t now = 0, next_beat = 0, next_refresh = 0, open_row = -1;
    bool opened = false, writing = false, offered = false, written = false;
    uint64_t stuck = 0, flaky = 0;

    // One bit a port. Every 64 cycles each port draws a mood: free, flaky or stuck.
    uint64_t stall_bits() {
        if (!stalls) return 0;
        if (now % 64 == 0) flaky = random() & random(), stuck = flaky & random() & random();
        return stuck | (flaky & random());
    }

    void open(const Burst &burst) {
        int64_t row = timing.row_beats ? burst.address / timing.row_beats : open_row;
        next_beat = std::max(next_beat, burst.earliest);
        if (row != open_row) next_beat += timing.row_change_cycles;
        if (burst.write != writing) next_beat += timing.turnaround_cycles;
        open_row = row, writing = burst.write, opened = true;
    }

    void cycle() {
        uint64_t stall = stall_bits();
        if (!opened && !bursts.empty()) open(bursts.front());
        if (timing.refresh_interval && now >= next_refresh && !offered) {
            next_beat = std::max(next_beat, now) + timing.refresh_cycles;
            next_refresh += timing.refresh_interval;
        }
        offered |= opened && now >= next_beat && !(stall >> 63);
        bool accepts = bursts.size() < 4 && !(stall >> 62 & 1);
        core.throttle(stall & 0xffff);
        core.request_ready(accepts);
        core.read_valid(offered && !writing);
        core.read_data(offered ? memory[bursts.front().address] : 0);
        core.write_ready(offered && writing);
        core.written(written);
        core.fall();

        written = false;
        if (offered && (writing ? core.write_valid() : core.read_ready())) {
            Burst &burst = bursts.front();
            if (writing) memory[burst.address] = core.write_data();
            burst.address++, offered = false, next_beat = now + timing.beat_cycles;
            if (!--burst.beats) written = writing, opened = false, bursts.pop_front();
        }
        if (accepts && core.request_valid())
            bursts.push_back({core.request_address(), core.request_length() + 1,
                              bool(core.request_write()), now + timing.latency});
        core.rise();
        now++;
    }
};

extern "C" {
Bench *create(uint64_t *memory, const Timing *timing, bool through_axi, bool stalls, uint64_t seed,
              const char *vcd) {
    Bench *bench = new Bench();
    bench->memory = memory, bench->timing = *timing, bench->stalls = stalls;
    bench->random.seed(seed);
    bench->core.through_axi(through_axi);
    if (vcd) bench->core.trace(vcd);
    return bench;
}

void destroy(Bench *bench) { delete bench; }

void start(Bench *bench, uint64_t entry) {
    // Each run meets refresh in the same phase, so that its cycle count is repeatable.
    bench->next_refresh = bench->now, bench->next_beat = 0;
    bench->open_row = -1, bench->writing = false;
    bench->core.entry(entry), bench->core.start(1);
    bench->cycle();
    bench->core.start(0);
}

// Returns the core's status, or -1 if it is still busy after that many cycles.
int advance(Bench *bench, uint64_t cycles) {
    while (cycles-- && bench->core.busy()) bench->cycle();
    return bench->core.busy() ? -1 : bench->core.status();
}

uint64_t counter(Bench *bench, uint64_t index) {
    bench->core.counter_index(index);
    for (int n = 0; n < 4; n++) bench->cycle();
    return bench->core.counter();
}

// Resets the core and the memory's controller together, as a board does.
void reset(Bench *bench) {
    bench->core.rst(1), bench->core.fall(), bench->core.rise(), bench->core.rst(0);
    bench->bursts.clear();
    bench->opened = bench->offered = bench->written = false;
}
}
