// The emulated board's clocks, its memories' arrays and its pins' recordings; see emulator.py.
#include "model.h"

struct Traffic {
    uint16_t *sdram;
    const uint8_t *flash, *to_board, *rmii_in;
    const uint16_t *camera;
    uint8_t *from_board, *rmii_out, *tmds;
    uint64_t waiting, camera_samples, bus_levels, faults, rmii_rate, tmds_rate;
    uint64_t rmii_phase, tmds_phase;
    uint64_t cycles, sent, received, rmii_cycles, tmds_cycles, camera_position;
    uint64_t accesses, leds, buses, pll, breach;
};

// Another clock's rate is in 2^-32 of a cycle for each of the core's.
static int edges(uint64_t &phase, uint64_t rate) {
    phase = (uint32_t)phase + rate;
    return phase >> 32;
}

extern "C" {
Model *create(uint64_t bit_rate, bool slow) {
    Model *board = new Model();
    board->bit_rate(bit_rate), board->slow(slow);
    return board;
}

void destroy(Model *board) { delete board; }

// Every output is a register, so those left by one edge are the ones that the next will see.
// It stops early when a model in Python must answer, or an LED changes.
void advance(Model *board, Traffic *t, uint64_t most) {
    board->bus_levels(t->bus_levels), board->faults(t->faults);
    for (bool watched = false; !watched && t->cycles < most; t->cycles++) {
        uint64_t cell = board->cell(), xclk = board->xclk();
        bool sending = t->sent < t->waiting && board->send_ready();
        board->send_valid(sending);
        if (sending) board->send_byte(t->to_board[t->sent++]);
        if (board->received_valid()) t->from_board[t->received++] = board->received_byte();
        if (board->store()) t->sdram[cell] = board->cell_write();
        board->cell_read(t->sdram[cell]);
        board->flash_read(t->flash[board->flash_cell()]);
        board->rmii_clock(0), board->tmds_clock(0);
        board->fall();
        board->rise();
        if (edges(t->rmii_phase, t->rmii_rate)) {
            board->rmii_in(t->rmii_in[t->rmii_cycles]);
            board->settle(), board->rmii_clock(1), board->settle();
            t->rmii_out[t->rmii_cycles++] = board->rmii_out();
        }
        for (int left = edges(t->tmds_phase, t->tmds_rate); left--;) {
            board->tmds_clock(1), board->settle();
            t->tmds[t->tmds_cycles++] = board->tmds();
            if (left) board->tmds_clock(0), board->settle();
        }
        if (t->camera_samples && board->xclk() != xclk) {
            board->camera(t->camera[t->camera_position++]);
            watched = t->camera_position == t->camera_samples;
        }
        t->accesses += board->accessing();
        watched |= t->leds != board->leds() || t->buses != board->buses() || t->pll != board->pll();
        t->leds = board->leds(), t->buses = board->buses(), t->pll = board->pll();
    }
    t->breach = board->breach();
}
}
