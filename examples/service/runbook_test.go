package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/galley/galley/internal/require"
)

func TestAlertsDoc_ConfigLoadsTheRules(t *testing.T) {
	blocks := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(readFile(t, "../../docs/alerts.md"), -1)
	if len(blocks) != 1 {
		t.Fatalf("the page has %d blocks of YAML, expected 1", len(blocks))
	}
	directory := t.TempDir()
	configPath := filepath.Join(directory, "prometheus.yml")
	require.NoError(t, os.WriteFile(configPath, []byte(blocks[0][1]), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(directory, "alerts.yml"), []byte(readFile(t, rulesFile)), 0o600))
	for _, major := range []int{2, 3} {
		t.Run(fmt.Sprint("Prometheus ", major), func(t *testing.T) {
			out, err := exec.CommandContext(t.Context(), findPrometheusProgram(t, "promtool", major), "check", "config", configPath).CombinedOutput()
			if err != nil || !strings.Contains(string(out), "1 rule files found") {
				t.Errorf("promtool check config: got error %v and %s, expected 1 rule file", err, out)
			}
		})
	}
}
