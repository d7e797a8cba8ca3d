package schema

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"

	"dblock.dev/dblock/internal/sliceutil"
)

var comment = regexp.MustCompile(`(?m)^\s*--.*\n`)

func digest(sql string) string {
	return fmt.Sprintf("%.4x", sha256.Sum256([]byte(comment.ReplaceAllString(sql, ""))))
}

// An installed ledger gets new SQL only with a new version, and never runs a
// migration again. testdata/versions.txt has what each version consisted of.
func TestChangedSQLHasANewVersion(t *testing.T) {
	text, err := os.ReadFile("testdata/versions.txt")
	if err != nil {
		t.Fatal(err)
	}
	s := Current()
	migrations := strings.Join(sliceutil.Map(s.Migrations, digest), ",")
	recorded := strings.Split(strings.TrimSpace(string(text)), "\n")
	for _, entry := range recorded {
		if _, then, _ := strings.Cut(entry, " migrations "); !strings.HasPrefix(migrations, then) {
			t.Errorf("a migration of %q was edited: add a migration instead", entry)
		}
	}
	entry := fmt.Sprintf("version %d routines %s migrations %s", s.Version(), digest(s.Routines), migrations)
	switch last := recorded[len(recorded)-1]; {
	case last == entry:
	case strings.HasPrefix(last, fmt.Sprintf("version %d ", s.Version())):
		t.Errorf("the SQL has changed, so add migration %03d, even if it has only a comment. It is now:\n%s", s.Version()+1, entry)
	default:
		t.Errorf("append this to testdata/versions.txt:\n%s", entry)
	}
}

func TestMigrationsAreNumberedWithoutAGap(t *testing.T) {
	names, err := fs.Glob(sqlFiles, "sql/migrations/*")
	if err != nil || len(names) != Current().Version() {
		t.Fatalf("not all of %q are migrations (%v)", names, err)
	}
	for i, name := range names {
		if want := fmt.Sprintf("sql/migrations/%03d_", i+1); !strings.HasPrefix(name, want) {
			t.Errorf("%s should start with %s", name, want)
		}
	}
}
