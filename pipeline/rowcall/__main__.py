from rowcall.cli import main

main(prog_name="rowcall")
