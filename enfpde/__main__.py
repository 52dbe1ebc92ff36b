from enfpde.cli import main

main()
