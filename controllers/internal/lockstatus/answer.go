package lockstatus

import (
	"encoding/json"
	"fmt"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/internal/cause"
	"dblock.dev/dblock/controllers/internal/effect"
)

// The plugin asks in one annotation of a DBLock, and the controller answers in another.

// question decodes the annotation that a command of the plugin writes.
func question[Q v1alpha1.PauseRequest | v1alpha1.ForgetRequest](lock *v1alpha1.DBLock, annotation, command string) (Q, error) {
	var asked Q
	if err := json.Unmarshal([]byte(lock.Annotations[annotation]), &asked); err != nil {
		return asked, fmt.Errorf("the annotation %s is not for people: use kubectl dblock %s (%w)", annotation, command, err)
	}
	return asked, nil
}

func answerTo(id string, err error) v1alpha1.Answer {
	if err != nil {
		return v1alpha1.Answer{ID: id, Error: cause.Line(err.Error())}
	}
	return v1alpha1.Answer{ID: id}
}

// answered is the edit that removes the question, and leaves the result in its place.
func answered[R v1alpha1.Answer | v1alpha1.ForceReleaseResult](lock *v1alpha1.DBLock, askedIn, answeredIn string, result R) effect.Patch {
	text, _ := json.Marshal(result)
	return effect.Edit("answer", lock, func(lock *v1alpha1.DBLock) {
		delete(lock.Annotations, askedIn)
		lock.Annotations[answeredIn] = string(text)
	})
}
