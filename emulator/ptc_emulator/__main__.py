from ptc_emulator.cli import main

main(prog_name="ptc-emulator")
