"""A Vivado script that puts the core beside a Zynq-7000's processor."""

BLOCK_DESIGN = """\
# Builds rcnn.bit and rcnn.hwh, an overlay for PYNQ, from rcnn_core.v in this folder.
# This script has never been run: the project has neither Vivado nor a Zynq board.
#
#   vivado -mode batch -source rcnn_zynq.tcl -tclargs [PART [BOARD [MHZ]]]
#
# BOARD is Vivado's name for your board, such as tul.com.tw:pynq-z2:part0:1.0. It gives the
# processor its memory settings, which bare metal needs and an overlay for PYNQ does not.

lassign $argv part board mhz
if {$part eq ""} {set part xc7z020clg400-1}
if {$mhz eq ""} {set mhz 100}
set here [file dirname [file normalize [info script]]]

create_project rcnn [file join $here vivado] -part $part
if {$board ne ""} {set_property board_part $board [current_project]}
add_files [list [file join $here rcnn_core.v]]
update_compile_order -fileset sources_1
create_bd_design rcnn

set ps [create_bd_cell -type ip -vlnv xilinx.com:ip:processing_system7 ps]
apply_bd_automation -rule xilinx.com:bd_rule:processing_system7 \\
    -config [list make_external {FIXED_IO, DDR} apply_board_preset [expr {$board ne ""}]] $ps
set_property -dict [list \\
    CONFIG.PCW_FPGA0_PERIPHERAL_FREQMHZ $mhz \\
    CONFIG.PCW_USE_M_AXI_GP0 1 \\
    CONFIG.PCW_USE_S_AXI_HP0 1 \\
    CONFIG.PCW_S_AXI_HP0_DATA_WIDTH 64 \\
    CONFIG.PCW_USE_FABRIC_INTERRUPT 1 \\
    CONFIG.PCW_IRQ_F2P_INTR 1] $ps

# Vivado finds the buses, the clock and the reset by their ports' names.
create_bd_cell -type module -reference rcnn_core rcnn_core_0
apply_bd_automation -rule xilinx.com:bd_rule:axi4 \\
    -config {Master /ps/M_AXI_GP0 Clk Auto} [get_bd_intf_pins rcnn_core_0/s_axi]
apply_bd_automation -rule xilinx.com:bd_rule:axi4 \\
    -config {Master /rcnn_core_0/m_axi Clk Auto} [get_bd_intf_pins ps/S_AXI_HP0]
connect_bd_net [get_bd_pins rcnn_core_0/irq] [get_bd_pins ps/IRQ_F2P]
assign_bd_address
validate_bd_design
save_bd_design

add_files [make_wrapper -files [get_files rcnn.bd] -top]
set_property top rcnn_wrapper [current_fileset]
launch_runs impl_1 -to_step write_bitstream
wait_on_run impl_1
set run [get_runs impl_1]
if {[get_property PROGRESS $run] ne "100%"} {error "the build failed"}
if {[get_property STATS.WNS $run] < 0 || [get_property STATS.WHS $run] < 0} {
    error "the design does not meet timing at $mhz MHz"
}
file copy -force [file join [get_property DIRECTORY $run] rcnn_wrapper.bit] $here/rcnn.bit
file copy -force [lindex [get_files -all rcnn.hwh] 0] $here/rcnn.hwh
"""
