from ncekit.cli import main

if __name__ == "__main__":
    main()
