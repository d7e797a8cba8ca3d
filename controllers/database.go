package controllers

import (
	"context"

	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/database"
	"dblock.dev/dblock/internal/timing"
)

// ClearEnvironment unsets the process's PG* variables, which pgx would merge into
// every Secret's settings. Call it once the controller's own URL is parsed.
func ClearEnvironment() { database.ClearEnvironment() }

// AwaitDatabase returns once the controller's own database has been reached, or with an
// error if ctx ends first. It changes nothing there, so a replica that stands by can call it.
func AwaitDatabase(ctx context.Context, options Options, secrets client.Reader) error {
	own := database.Options{Own: options.Database, OwnSource: options.DatabaseSource, Secrets: secrets}
	var logged cause.Cause
	return wait.PollUntilContextCancel(ctx, timing.Reconnect, true, func(ctx context.Context) (bool, error) {
		problem := database.Reach(ctx, own)
		if problem != nil && *problem != logged && ctx.Err() == nil {
			logged = *problem
			log.Log.Info("Not ready until the database has been reached", "reason", problem.Reason, "message", problem.Message)
		}
		return problem == nil, nil
	})
}
