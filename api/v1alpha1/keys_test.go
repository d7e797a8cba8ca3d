package v1alpha1

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// Admission would refuse one that is missing, even from the controller.
func TestEveryLabelAndAnnotationIsAKey(t *testing.T) {
	source, err := os.ReadFile("names.go")
	if err != nil {
		t.Fatal(err)
	}
	constants := regexp.MustCompile(`(?m)^\t(Label|Annotation)\w+ += "(.+)"$`).FindAllStringSubmatch(string(source), -1)
	if len(constants) < 30 {
		t.Fatalf("found only %d in names.go", len(constants))
	}
	for _, constant := range constants {
		its, name := KeyType(strings.ToLower(constant[1])), constant[2]
		if !slices.ContainsFunc(Keys(), func(key Key) bool { return key.Type == its && key.Name == name }) {
			t.Errorf("Keys lacks the %s %s", its, name)
		}
	}
}
