// One face for a design compiled by either simulator. The generated ports.h lists its ports.
#pragma once
#include <cstdint>
#include <fstream>

#ifdef USE_VERILATOR
#include "Vtop.h"
#ifdef TRACE
#include "verilated_vcd_c.h"
#endif
#define PORT(name, mangled) \
    uint64_t name() { return top.name; } \
    void name(uint64_t value) { top.name = value; }

struct Model {
    VerilatedContext context;
    Vtop top{&context};
    void settle() { top.eval(); }
#ifdef TRACE
    VerilatedVcdC vcd;
    void trace(const char *path) {
        context.traceEverOn(true);
        top.trace(&vcd, 99);
        vcd.open(path);
    }
    void sample() { vcd.dump(time++); }
#endif

#else
#include "design.cc"
#ifdef TRACE
#include <cxxrtl/cxxrtl_vcd.h>
#endif
#define PORT(name, mangled) \
    uint64_t name() { return top.p_##mangled.get<uint64_t>(); } \
    void name(uint64_t value) { top.p_##mangled.set<uint64_t>(value); }

struct Model {
    cxxrtl_design::p_top top;
    void settle() { top.step(); }
#ifdef TRACE
    cxxrtl::debug_items items;
    cxxrtl::vcd_writer vcd;
    std::ofstream file;
    void trace(const char *path) {
        top.debug_info(&items, nullptr, "");
        vcd.add_without_memories(items);
        file.open(path);
    }
    void sample() {
        vcd.sample(time++);
        file << vcd.buffer;
        vcd.buffer.clear();
    }
#endif
#endif

#ifndef TRACE
    void trace(const char *) {}
    void sample() {}
#endif
#include "ports.h"
    uint64_t time = 0;

    // Set the inputs, fall(), read the outputs that the edge will see, then rise().
    void fall() { clk(0), settle(), sample(); }
    void rise() { clk(1), settle(), sample(); }
};
