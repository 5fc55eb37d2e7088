from ctrdist.cli.main import main

main()
