package explain

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"dblock.dev/dblock/cmd/kubectl-dblock/internal/cluster"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/render"
)

// Versions is the answer of version.
type Versions struct {
	Plugin      string              `json:"plugin"`
	Controllers []controllerVersion `json:"controllers,omitempty"`
}

type controllerVersion struct {
	Namespace string `json:"namespace"`
	Version   string `json:"version"`
}

// AddControllers adds the version of each leading controller that may serve the client's namespace.
func (v *Versions) AddControllers(ctx context.Context, c *cluster.Client) error {
	all, err := findControllers(ctx, c)
	if err != nil {
		return err
	}
	leading := all.serving(c.Namespace)
	if len(leading) == 0 {
		return errors.New("none is leading: run kubectl dblock doctor")
	}
	for _, one := range leading {
		if one.status == nil {
			err = fmt.Errorf("the one in namespace %s %s", one.namespace, noStatus)
		} else {
			v.Controllers = append(v.Controllers, controllerVersion{one.namespace, one.status.Version})
		}
	}
	return err
}

func (v Versions) Text() string {
	var out strings.Builder
	render.Sayf(&out, "plugin      %s", v.Plugin)
	for _, c := range v.Controllers {
		render.Sayf(&out, "controller  %s, in namespace %s", c.Version, c.Namespace)
	}
	return out.String()
}
