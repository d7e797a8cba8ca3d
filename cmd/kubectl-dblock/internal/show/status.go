// Package show fetches what status and history print. Its only write is the
// annotation that asks the controller for a history.
package show

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/cluster"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/render"
)

// Status prints the named DBLock, or all given "". With watch, it prints again at every change.
func Status(ctx context.Context, c *cluster.Client, out io.Writer, output render.Format, name string, watch bool) error {
	var changed <-chan *v1alpha1.DBLock
	var shown []string
	for first := true; first || watch; first = false {
		if !first {
			if changed == nil {
				changed = c.Changes(ctx, cluster.BareName(name))
			}
			<-changed
		}
		r, versions, err := readStatus(ctx, c, name)
		if err != nil {
			return err
		}
		if !first && slices.Equal(shown, versions) {
			continue
		}
		if shown = versions; !first {
			fmt.Fprint(out, map[render.Format]string{"": "\n", "yaml": "---\n"}[output])
		}
		if err := output.Print(out, r); err != nil {
			return err
		}
	}
	return nil
}

// readStatus also returns each DBLock's status as text, for --watch to compare.
// A resourceVersion would not do, since it changes whenever a lease is renewed.
func readStatus(ctx context.Context, c *cluster.Client, name string) (r render.Report, says []string, err error) {
	var dblocks []v1alpha1.DBLock
	if name == "" {
		dblocks, err = c.DBLocks(ctx)
	} else {
		var one *v1alpha1.DBLock
		one, err = c.DBLock(ctx, name)
		dblocks = append(dblocks, *one)
	}
	if err != nil {
		return nil, nil, err
	}
	for i := range dblocks {
		dblocks[i].SetGroupVersionKind(v1alpha1.GroupVersion.WithKind("DBLock"))
		dblocks[i].ManagedFields = nil
		status, _ := json.Marshal(dblocks[i].Status)
		says = append(says, string(dblocks[i].UID)+string(status))
	}
	if name != "" {
		return render.Status(dblocks[0]), says, nil
	}
	return render.StatusList(dblocks, c.Namespace == ""), says, nil
}
