package main

import (
	"bytes"
	"image/color"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

// draw writes a panel of bars for each of headlineRows. It does nothing without a file.
func (r *report) draw(file string) error {
	if file == "" {
		return nil
	}
	canvas, err := draw.NewFormattedCanvas(720, 340, strings.TrimPrefix(filepath.Ext(file), "."))
	if err != nil {
		return err
	}
	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
	plotter.DefaultFont = plot.DefaultFont
	page, tiles := draw.New(canvas), draw.Tiles{Rows: 2, Cols: 3}
	for i, row := range headlineRows {
		panel, err := r.panel(row)
		if err != nil {
			return err
		}
		tile := tiles.At(page, i%tiles.Cols, i/tiles.Cols)
		tile.FillPolygon(color.White, []vg.Point{tile.Min, {X: tile.Max.X, Y: tile.Min.Y}, tile.Max, {X: tile.Min.X, Y: tile.Max.Y}})
		panel.Draw(draw.Crop(tile, 10, -10, 12, -8))
	}
	var image bytes.Buffer
	if _, err := canvas.WriteTo(&image); err != nil {
		return err
	}
	return os.WriteFile(file, image.Bytes(), 0o644)
}

func (r *report) panel(row row) (*plot.Plot, error) {
	p := plot.New()
	p.Title.Text = row.label + "\n(more is better)"
	if row.lessIsBetter {
		p.Title.Text = row.label + "\n(less is better)"
	}
	var names []string
	for _, name := range slices.Backward(r.order) {
		s, measured := r.Systems[name].Summary[row.name]
		if !measured {
			continue
		}
		bar, err := plotter.NewBarChart(plotter.Values{s.Median}, 16)
		if err != nil {
			return nil, err
		}
		bar.Horizontal, bar.XMin, bar.LineStyle.Width, bar.Color = true, float64(len(names)), 0, color.Gray{Y: 170}
		if name == "lapse" {
			bar.Color = color.RGBA{R: 20, G: 110, B: 190, A: 255}
		}
		text := number(s.Median)
		// An event that was not seen counts as having come when the wait ended, so the true lag may be higher.
		if row.name == "lag_p99" && r.Systems[name].Summary["lag_unseen"].Median > 0 {
			text = "over " + text
		}
		label, err := plotter.NewLabels(plotter.XYLabels{XYs: plotter.XYs{{X: s.Median, Y: bar.XMin}}, Labels: []string{text}})
		if err != nil {
			return nil, err
		}
		label.Offset = vg.Point{X: 4, Y: -3}
		p.Add(bar, label)
		names = append(names, name)
	}
	if p.HideX(); len(names) > 0 {
		p.NominalY(names...)
	}
	p.X.Max *= 1.05
	return p, nil
}
