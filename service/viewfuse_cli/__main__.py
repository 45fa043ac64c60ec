from viewfuse_cli.main import main

main()
