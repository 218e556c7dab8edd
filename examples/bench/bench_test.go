package main

import (
	"encoding/xml"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

func TestRun_EvaluatesEveryTarget(t *testing.T) {
	page, chart := filepath.Join(t.TempDir(), "page.md"), filepath.Join(t.TempDir(), "chart.svg")
	if err := os.WriteFile(page, []byte("above\n"+beginMarker+"stale"+endMarker+"\nbelow\n"), 0o666); err != nil {
		t.Fatal(err)
	}
	if err := run([]string{"-smoke", "-markdown", page, "-svg", chart}, io.Discard); err != nil {
		t.Fatal(err)
	}
	text, svg := string(must(os.ReadFile(page))), must(os.ReadFile(chart))
	if !strings.HasPrefix(text, "above\n"+beginMarker) || !strings.HasSuffix(text, endMarker+"\nbelow\n") || strings.Contains(text, "stale") {
		t.Errorf("the page was not rewritten between its markers:\n%s", text)
	}
	var parsedSVG struct {
		Texts []string `xml:"text"`
	}
	if err := xml.Unmarshal(svg, &parsedSVG); err != nil {
		t.Fatal(err)
	}
	for _, s := range listSections() {
		for _, r := range s.ratios {
			for _, g := range r.targets {
				if len(s.rows) > 0 && (!strings.Contains(text, g.text) || !strings.Contains(strings.Join(parsedSVG.Texts, "\n"), g.text)) {
					t.Errorf("%s: no result for %q", s.name, g.text)
				}
			}
		}
	}
}

func TestMeasureRow_FailsOnErrorOrWrongRunCount(t *testing.T) {
	p := plan{rounds: 1, sampleTime: time.Nanosecond}
	for expected, run := range map[string]func(*sample){
		"ran 0 tasks, expected 1": func(t *sample) { t.measure(func() {}) },
		"ran 2 tasks, expected 1": func(t *sample) { t.measure(func() { t.work(); t.work() }) },
		"rejected":                func(t *sample) { t.check(errors.New("rejected")) },
	} {
		_, err := p.measureRow(row{implementations: []implementation{{name: "baseline", run: run}}})
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %q", err, expected)
		}
	}
}

func TestEvaluateTarget_ComparesSlowestSubjectWithFastestBaseline(t *testing.T) {
	lines := []line{
		{name: "a", cells: []cell{{name: "Go", cost: 5}, {name: "Execute", cost: 10}, {name: "pond", cost: 80}, {name: "ants", cost: 90}}},
		{name: "b", cells: []cell{{name: "Go", cost: 10}, {name: "pond", cost: 20}}},
	}
	for _, c := range []struct {
		target
		value float64
		isMet bool
	}{
		{target{minRatio: 3, isMean: true}, 4, true},
		{target{minRatio: 3}, 2, false},
		{target{minRatio: 3, linePattern: "a"}, 8, true},
	} {
		v, _ := evaluateTarget(ratio{subjects: galleyNames, baselines: libraryNames}, c.target, lines)
		if math.Abs(v.value-c.value) > 1e-9 || v.isMet != c.isMet {
			t.Errorf("%+v: got %v, met %v", c, v.value, v.isMet)
		}
	}
}

func TestMeasureSection_AppliesFilters(t *testing.T) {
	p := plan{regexp.MustCompile("empty/w2 "), regexp.MustCompile("^(Go|pond)$"), 1, time.Nanosecond, true}
	actual := must(p.measureSection(newEmptySection()))
	if len(actual.lines) != 1 || len(actual.lines[0].cells) != 2 || !actual.isPartial {
		t.Errorf("got %+v, partial %v", actual.lines, actual.isPartial)
	}
}

func TestRun_RejectsInvalidArguments(t *testing.T) {
	for expected, args := range map[string][]string{
		"must be positive":     {"-rounds=0"},
		"nothing matches":      {"-run=no such row"},
		"unexpected argument":  {"empty"},
		"needs " + beginMarker: {"-markdown=wrap.go"},
	} {
		if err := run(args, io.Discard); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%q: got %v, expected %q", args, err, expected)
		}
	}
}
