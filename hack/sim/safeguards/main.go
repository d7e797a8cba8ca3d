// Command safeguards takes each of the controller's safeguards out in turn, and fails
// unless the simulation then reports a violation. It changes no file of the checkout.
// Any arguments after -- are flags for the simulation.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
)

func main() {
	only := flag.String("only", "", "take out only those whose name matches this regular expression")
	episodes := flag.Int("episodes", 200, "how many episodes may pass before one counts as missed")
	flag.Parse()
	if err := run(*only, *episodes); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(only string, episodes int) error {
	chosen, err := regexp.Compile(only)
	if err != nil {
		return err
	}
	pieces := map[string][]safeguard{}
	for _, s := range safeguards {
		if chosen.MatchString(s.name) {
			pieces[s.name] = append(pieces[s.name], s)
		}
	}
	if len(pieces) == 0 {
		return fmt.Errorf("no safeguard's name matches %q", only)
	}
	var trials errgroup.Group
	trials.SetLimit(runtime.GOMAXPROCS(0))
	for _, name := range slices.Sorted(maps.Keys(pieces)) {
		trials.Go(func() error {
			found, err := try(pieces[name], episodes)
			if err != nil {
				fmt.Printf("%s: %s\n", name, err)
				return errors.New("not every safeguard was caught")
			}
			fmt.Printf("%s: %s\n", name, found)
			return nil
		})
	}
	return trials.Wait()
}

// sound has the seeds that are known to pass with every safeguard in place.
var sound sync.Map

// try returns the violation that the simulation finds without the pieces.
func try(pieces []safeguard, episodes int) (string, error) {
	out, err := simulateWithout(pieces, episodes)
	if err != nil {
		return "", err
	}
	found := violation.FindSubmatch(out)
	if found == nil {
		return "", fmt.Errorf("not caught:\n%s", out)
	}
	// A seed that fails anyway shows nothing about the safeguard.
	seed := string(found[1])
	if _, known := sound.Load(seed); !known {
		if out, err := simulate("", "-seed", seed, "-episodes", "1"); err != nil {
			return "", fmt.Errorf("seed %s fails with every safeguard in place:\n%s", seed, out)
		}
		sound.Store(seed, true)
	}
	return string(found[0]), nil
}

var violation = regexp.MustCompile(`seed (\d+) breaks the rule of [A-Za-z ]+[a-z]`)

// without returns the text of the safeguard's file, under root, once it is taken out.
func (s safeguard) without(root string) (string, error) {
	text, err := os.ReadFile(filepath.Join(root, s.file))
	if n := strings.Count(string(text), s.code); err == nil && n != 1 {
		err = fmt.Errorf("%s has %q %d times, and must once", s.file, s.code, n)
	}
	return strings.Replace(string(text), s.code, s.instead, 1), err
}

func simulateWithout(pieces []safeguard, episodes int) ([]byte, error) {
	dir, err := os.MkdirTemp("", "dblock-safeguard-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	broken := map[string]string{}
	for i, s := range pieces {
		text, err := s.without(".")
		broken[s.file] = filepath.Join(dir, strconv.Itoa(i)+filepath.Ext(s.file))
		if err := errors.Join(err, os.WriteFile(broken[s.file], []byte(text), 0o600)); err != nil {
			return nil, err
		}
	}
	overlay := filepath.Join(dir, "overlay.json")
	replace, _ := json.Marshal(map[string]map[string]string{"Replace": broken})
	if err := os.WriteFile(overlay, replace, 0o600); err != nil {
		return nil, err
	}
	// The test is meant to fail. If it fails for another reason, its output has no violation.
	out, _ := simulate(overlay, "-episodes", strconv.Itoa(episodes))
	return out, nil
}

func simulate(overlay string, flags ...string) ([]byte, error) {
	args := []string{"test", "-overlay=" + overlay, "-vet=off", "-tags", "sim", "-timeout", "0", "./controllers/internal/sim", "-args", "-repeat=false"}
	return exec.Command("go", slices.Concat(args, flag.Args(), flags)...).CombinedOutput()
}
