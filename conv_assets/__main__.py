from conv_assets.cli import main

main()
