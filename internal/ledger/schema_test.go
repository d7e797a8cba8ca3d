package ledger

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"
)

func digest(text string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(text))) }

// An installed ledger gets new SQL only with a new revision, and never runs a
// migration again. testdata/revisions.txt has what each revision consisted of.
func TestChangedSQLHasANewRevision(t *testing.T) {
	text, err := os.ReadFile("testdata/revisions.txt")
	if err != nil {
		t.Fatal(err)
	}
	s := currentSchema()
	migrations := strings.Join(convert(s.migrations, digest), ",")
	recorded := strings.Split(strings.TrimSpace(string(text)), "\n")
	for i, entry := range recorded {
		_, then, _ := strings.Cut(entry, " migrations ")
		if !strings.HasPrefix(entry, fmt.Sprintf("revision %d ", i+1)) || !strings.HasPrefix(migrations, then) {
			t.Errorf("%q is out of order, or one of its migrations was edited: add a migration instead", entry)
		}
	}
	entry := func(n int) string {
		return fmt.Sprintf("revision %d routines %s migrations %s", n, digest(s.routines), migrations)
	}
	if last := len(recorded); recorded[last-1] != entry(last) {
		t.Errorf("the SQL has changed: set revision to %d in schema.go, and append this to testdata/revisions.txt:\n%s", last+1, entry(last+1))
	} else if s.revision != last {
		t.Errorf("revision is %d in schema.go, and %d in testdata/revisions.txt", s.revision, last)
	}
}

func TestMigrationsAreNumberedWithoutAGap(t *testing.T) {
	names, err := fs.Glob(sqlFiles, "sql/migrations/*")
	if err != nil || len(names) != len(currentSchema().migrations) {
		t.Fatalf("not all of %q are migrations (%v)", names, err)
	}
	for i, name := range names {
		if want := fmt.Sprintf("sql/migrations/%03d_", i+1); !strings.HasPrefix(name, want) {
			t.Errorf("%s should start with %s", name, want)
		}
	}
}
