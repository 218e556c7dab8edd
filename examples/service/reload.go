package main

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"go.yaml.in/yaml/v3"

	"github.com/galley/galley/executor"
)

// settings is the content of the -pools file.
type settings struct {
	Thumbnails executor.Config `yaml:"thumbnails"`
	Archive    executor.Config `yaml:"archive"`
}

// A poolsFile tunes the pools from a file. The file overrides the pools'
// initial settings, not the previous file, so a reload gives the same result
// as a restart: deleting a line restores the initial value.
type poolsFile struct {
	path                string
	maxConnections      int // the server's limit
	thumbnails, archive *executor.Pool
	base                settings
}

func newPoolsFile(path string, maxConnections int, thumbnails, archive *executor.Pool) *poolsFile {
	return &poolsFile{path, maxConnections, thumbnails, archive, settings{thumbnails.Config(), archive.Config()}}
}

// reloadOnSignal loads the file now, and again on each SIGHUP until stop is called.
func (f *poolsFile) reloadOnSignal() (stop func(), err error) {
	if err := f.loadSettings(); err != nil {
		return nil, fmt.Errorf("%s: %w", f.path, err)
	}
	reloadSignals := make(chan os.Signal, 1)
	signal.Notify(reloadSignals, syscall.SIGHUP)
	go func() {
		for range reloadSignals {
			if err := f.loadSettings(); err != nil {
				slog.Error("settings not reloaded", "file", f.path, "error", err)
			} else {
				slog.Info("settings reloaded", "file", f.path)
			}
		}
	}()
	return func() {
		signal.Stop(reloadSignals)
		close(reloadSignals)
	}, nil
}

// loadSettings tunes both pools or, if the file is invalid, neither.
func (f *poolsFile) loadSettings() error {
	s, err := readSettings(f.path)
	if err != nil {
		return err
	}
	thumbnails, err := mergeConfig("thumbnails", f.base.Thumbnails, s.Thumbnails)
	if err != nil {
		return err
	}
	archive, err := mergeConfig("archive", f.base.Archive, s.Archive)
	if err != nil {
		return err
	}
	// If the pool could hold every connection, clients would wait in the listen backlog instead of getting 503.
	if queue := int(*thumbnails.Queue); queue == executor.Unbounded || queue >= f.maxConnections-*thumbnails.Max {
		return fmt.Errorf("thumbnails: max plus queue must be less than the server's limit of %d connections; "+
			"lower them, or restart with a larger -queue", f.maxConnections)
	}
	return errors.Join(f.thumbnails.Tune(executor.WithConfig(thumbnails)), f.archive.Tune(executor.WithConfig(archive)))
}

// mergeConfig returns base with changes applied, or the validation error.
// A pool with no tasks starts no goroutine, so creating one to validate is cheap.
func mergeConfig(name string, base, changes executor.Config) (executor.Config, error) {
	validationPool, err := executor.New(name, executor.WithConfig(base), executor.WithConfig(changes))
	if err != nil {
		return executor.Config{}, err
	}
	return validationPool.Config(), validationPool.Close()
}

// readSettings reads YAML, which includes JSON.
func readSettings(path string) (settings, error) {
	file, err := os.Open(path)
	if err != nil {
		return settings{}, err
	}
	defer file.Close()
	decoder := yaml.NewDecoder(file)
	decoder.KnownFields(true) // otherwise a misspelled field would be ignored

	var s settings
	switch err := decoder.Decode(&s); {
	case errors.Is(err, io.EOF): // an editor may have truncated it and not yet written it
		return s, errors.New("the file is empty; write {} for no changes")
	case err != nil && strings.Contains(err.Error(), "cannot start any token"):
		return s, fmt.Errorf("%w; look for a tab in the indentation, a ` or an @", err)
	case err != nil:
		return s, err
	}
	for {
		var nextDocument *settings
		if err := decoder.Decode(&nextDocument); errors.Is(err, io.EOF) {
			return s, nil
		} else if err != nil || nextDocument != nil {
			return s, errors.Join(errors.New("the file has content after its first YAML document; define both pools in one document"), err)
		}
	}
}
