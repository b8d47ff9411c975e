from onnxlab_cli.main import main

main()
