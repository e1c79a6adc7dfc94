// The emulated board's clock, the SDRAM's array and the serial port's buffers; see emulator.py.
#include "model.h"

struct Traffic {
    const uint8_t *to_board;
    uint8_t *from_board;
    uint64_t waiting, sent, received, accesses, leds, breach;
};

extern "C" {
Model *create(uint64_t bit_rate) {
    Model *board = new Model();
    board->bit_rate(bit_rate);
    return board;
}

void destroy(Model *board) { delete board; }

// Every output is a register, so those left by one edge are the ones that the next will see.
void advance(Model *board, uint16_t *array, Traffic *traffic, uint64_t cycles) {
    while (cycles--) {
        uint64_t cell = board->cell();
        bool sending = traffic->sent < traffic->waiting && board->send_ready();
        board->send_valid(sending);
        if (sending) board->send_byte(traffic->to_board[traffic->sent++]);
        if (board->received_valid()) traffic->from_board[traffic->received++] = board->received_byte();
        if (board->store()) array[cell] = board->cell_write();
        board->cell_read(array[cell]);
        board->fall();
        board->rise();
        traffic->accesses += board->accessing();
    }
    traffic->leds = board->leds(), traffic->breach = board->breach();
}
}
