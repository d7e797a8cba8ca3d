package programs

import (
	"fmt"
	"path/filepath"
)

// PostgreSQL returns the folder with the programs of one release, such as 14.12,
// installing it first if need be. Path gives those of the usual release.
func PostgreSQL(version string) (string, error) {
	cache, err := CacheDir()
	if err != nil {
		return "", err
	}
	prefix := filepath.Join(cache, "postgresql-"+version)
	if err := (bundle{version: version, packages: []string{"postgresql"}}).install(prefix); err != nil {
		return "", fmt.Errorf("installing PostgreSQL %s: %w", version, err)
	}
	return filepath.Join(prefix, "bin"), nil
}
