package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"dblock.dev/dblock/internal/ledger/schema"
)

func schemaCommand() *cobra.Command {
	var role string
	command := &cobra.Command{
		Use:   "schema --role ROLE",
		Short: "Print the SQL that installs or upgrades the ledger, for a controller that may run no DDL",
		Long: "Print the SQL that installs or upgrades the ledger, for a controller that may run no DDL.\n\n" +
			"It is one transaction, and is safe to run twice. Older controllers stop working on the ledger at once, so upgrade them first. " +
			"If the database is published FOR ALL TABLES, run it on each subscriber before the publisher.",
		Example: "  kubectl dblock schema --role dblock | psql -v ON_ERROR_STOP=1 orders",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if role == "" {
				return errors.New("--role is needed: the PostgreSQL role that the controller connects as")
			}
			_, err := fmt.Fprint(command.OutOrStdout(), schema.Current().Script(role))
			return err
		},
	}
	command.Flags().StringVar(&role, "role", "", "the PostgreSQL role that the controller connects as")
	return command
}
