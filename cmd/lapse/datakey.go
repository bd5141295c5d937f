package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/lapse/lapse/internal/base/encryption"
)

func dataKeyCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "data-key FILE", Short: "Make a key that encrypts data directories", Args: checkArgumentsByUsage,
		Long: `Write a new random key to FILE, which only its owner can read, and print the key's id.
If FILE exists it is left as it is, and the id of the key in it is printed.

Keep a copy somewhere safe. A directory cannot be read without its key.`,
		Example: "  lapse data-key /etc/lapse/data.key\n  lapse serve --data-key /etc/lapse/data.key",
	}
	var p printer
	command.Flags().BoolVar(&p.json, "json", false, "print one JSON object")
	command.RunE = func(command *cobra.Command, args []string) error {
		path := args[0]
		if path == "" || path == "-" {
			return fmt.Errorf("name a file for the key, not %q", path)
		}
		_, err := os.Lstat(path)
		made := err != nil
		if made {
			err = saveFile(path, false, func(file *os.File) error {
				_, err := file.Write(encryption.NewKeyFile())
				return err
			})
		}
		var key *encryption.Key
		if err == nil {
			key, err = encryption.ReadKey(path)
		}
		if err != nil {
			return fileError(err)
		}
		switch p.start(command.OutOrStdout(), command.ErrOrStderr()); {
		case p.json:
			p.object(dataKeyJSON{path, key.ID(), made})
		case made:
			p.printf("made the data key %s in %s; keep a copy, since nothing that it encrypts can be read without it\n", key.ID(), quoted(path))
		default:
			p.printf("%s already holds the data key %s; for a new key, name another file\n", quoted(path), key.ID())
		}
		return p.flush()
	}
	return command
}

type dataKeyJSON struct {
	File string `json:"file"`
	ID   string `json:"id"`
	Made bool   `json:"made"`
}
