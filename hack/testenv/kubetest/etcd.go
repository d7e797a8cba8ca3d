package kubetest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
)

// Snapshot copies one namespace's pods, Jobs and DBLocks out of etcd. restore puts exactly those back, with
// their UIDs, and removes any others, whatever their finalizers. Watches see each change, as they would
// not after a real restore, so the controller must be down meanwhile.
func (c *Cluster) Snapshot(ctx context.Context, namespace string) (restore func() error, _ error) {
	saved, err := c.stored(ctx, namespace)
	return func() error {
		now, err := c.stored(ctx, namespace)
		for key := range now {
			if saved[key] == nil {
				err = errors.Join(err, c.etcd(ctx, "deleterange", map[string][]byte{"key": []byte(key)}, new(any)))
			}
		}
		for key, value := range saved {
			err = errors.Join(err, c.etcd(ctx, "put", map[string][]byte{"key": []byte(key), "value": value}, new(any)))
		}
		return err
	}, err
}

func (c *Cluster) stored(ctx context.Context, namespace string) (map[string][]byte, error) {
	values := map[string][]byte{}
	for _, resource := range []string{"pods", "jobs", "dblock.dev/dblocks"} {
		prefix := "/registry/" + resource + "/" + namespace
		var found struct{ KVs []struct{ Key, Value []byte } }
		// '0' is the character after '/'.
		if err := c.etcd(ctx, "range", map[string][]byte{"key": []byte(prefix + "/"), "range_end": []byte(prefix + "0")}, &found); err != nil {
			return nil, err
		}
		for _, kv := range found.KVs {
			values[string(kv.Key)] = kv.Value
		}
	}
	return values, nil
}

// etcd calls the JSON gateway of the cluster's own etcd.
func (c *Cluster) etcd(ctx context.Context, method string, arguments map[string][]byte, into any) error {
	body, err := json.Marshal(arguments)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.env.ControlPlane.Etcd.URL.JoinPath("v3", "kv", method).String(), bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("etcd answered %s to %s", response.Status, method)
	}
	return json.NewDecoder(response.Body).Decode(into)
}
