from kraal.cluster.cli import main

main(prog_name="xparl")
