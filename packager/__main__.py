from packager.cli.main import main

raise SystemExit(main())
