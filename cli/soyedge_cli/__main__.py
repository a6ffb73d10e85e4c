from soyedge_cli.main import main

main(prog_name="soyedge")
