package report

import (
	"context"
	"encoding/json"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1 "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/database"
)

// Self publishes the controller's own status, for kubectl dblock doctor and version.
type Self struct {
	// Status has all but the database's part.
	Status    v1alpha1.ControllerStatus
	Namespace string
	Databases *database.Registry
	Client    client.Writer
	Log       logr.Logger
}

// Start writes the status whenever it has changed, until ctx ends.
func (s Self) Start(ctx context.Context) error {
	var written, failed string
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		text := s.text()
		if text == written {
			return
		}
		configMap := corev1.ConfigMap(v1alpha1.ControllerStatusName, s.Namespace).WithData(map[string]string{v1alpha1.ControllerStatusKey: text})
		if err := s.Client.Apply(ctx, configMap, client.FieldOwner("dblock"), client.ForceOwnership); err == nil {
			written = text
		} else if failed != text && ctx.Err() == nil {
			failed = text
			s.Log.Info("Can't publish the controller's status", "cause", err.Error())
		}
	}, time.Second)
	return nil
}

func (s Self) text() string {
	status := s.Status
	own, _ := s.Databases.Peek(database.Ref{})
	status.Database, status.Reason = cause.Line(own.Address), v1alpha1.ReasonAvailable
	if own.Problem != nil {
		status.Reason, status.Message = own.Problem.Reason, own.Problem.Message
	}
	// Strings always encode.
	text, _ := json.Marshal(status)
	return string(text)
}
