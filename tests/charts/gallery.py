"""Charts as analysts write them, and charts that need what a page may not load. Each is one expression."""

from functools import cache

SET_UP = """
import altair as alt, numpy as np, pandas as pd, plotly.express as px, plotly.graph_objects as go
from plotly.subplots import make_subplots

rng = np.random.default_rng(0)
df = pd.DataFrame({
    "kind": rng.choice(["Adelie", "Gentoo", "<5 kg"], 90), "sex": rng.choice(["f", "m"], 90),
    "mass": rng.normal(4000, 500, 90).round(), "bill (mm)": rng.normal(40, 4, 90).round(1),
    "day": pd.date_range("2024-01-01", periods=90),
})
df.loc[3, "mass"] = None
whole = df.dropna()
base = alt.Chart(df)
points = base.mark_point().encode(x="mass", y="bill (mm)")
brush = alt.selection_interval()
legend = alt.selection_point(fields=["kind"], bind="legend")
hover = alt.selection_point(on="pointerover", nearest=True, empty=False, fields=["day"])
menu = alt.selection_point(fields=["sex"], bind=alt.binding_select(options=["f", "m"], name="Sex: "), value="f")
"""
SKETCHED = {
    "scatter": "px.scatter(df, 'mass', 'bill (mm)', color='kind', hover_data=['sex'], title='Bill by mass ($ & $)')",
    "facets": "px.scatter(df, 'mass', 'bill (mm)', facet_col='kind', facet_row='sex', template='plotly_dark')",
    "line": "px.line(df, 'day', 'mass', color='sex', log_y=True).add_hline(4000, annotation_text='mean')",
    "area": "px.area(df, 'day', ['mass', 'bill (mm)'], template='simple_white')",
    "bar": "px.bar(df, 'kind', 'mass', color='sex', barmode='group', text_auto='.2s', pattern_shape='sex')",
    "sideways": """px.bar(df, 'mass', 'kind', color='sex', title="<b>Mass</b><br><span style='color:gray'>g</span>")
        .update_traces(hovertemplate='<b>%{y}</b><br>%{x:$,.0f}<extra></extra>')""",
    "histogram": "px.histogram(df, 'mass', color='kind', marginal='box', template='ggplot2')",
    "counts": "px.histogram(df, 'kind', 'mass')",
    "box": "px.box(df, 'kind', 'mass', color='sex', points='all')",
    "violin": "px.violin(df, y='mass', box=True, template='seaborn')",
    "pie": "px.pie(df, 'kind', 'mass', hole=0.4)",
    "heatmap": "px.imshow(df[['mass', 'bill (mm)']].corr(), text_auto=True, color_continuous_scale='RdBu')",
    "animation": "px.scatter(whole, 'mass', 'bill (mm)', size='mass', animation_frame='kind')",
    "subplots": """make_subplots(1, 2, subplot_titles=['A', 'B']).add_bar(y=[1, -2], row=1, col=1)
        .add_scatter(y=[3, 1], error_y={'array': [1, 1]}, row=1, col=2).update_layout(updatemenus=[{'buttons': [
            {'method': 'relayout', 'args': [{'yaxis.type': 'log'}]}, {'args': ['visible', [True, False]]}]}])""",
    "interactive": "points.encode(color='kind', tooltip=['kind', alt.Tooltip('mass', format=',.0f')]).interactive()",
    "aggregated": """base.mark_bar(tooltip=True).encode(alt.X('kind', sort='-y'),
        alt.Y('mean(mass)', title='"Mean"'),
        color='sex', xOffset='sex').properties(title=alt.Title("Birds' mass", subtitle='in grams'), width=300)""",
    "binned": "base.mark_bar().encode(alt.X('mass', bin=alt.Bin(maxbins=20)), y='count()', color='kind')",
    "layered": """base.mark_line(point=True).encode(x='yearmonth(day)', y='sum(mass)', color='kind')
        + base.mark_rule(strokeDash=[4, 4]).encode(y='max(mass)')""",
    "faceted": "points.properties(width=120).facet(column='kind', row='sex').resolve_scale(y='independent')",
    "brushed": """points.encode(color=alt.when(brush).then('kind').otherwise(alt.value('lightgray'))).add_params(brush)
        & base.mark_bar().encode(x='count()', y='kind').transform_filter(brush)""",
    "selected": """points.encode(color='kind', opacity=alt.condition(legend & menu, alt.value(1), alt.value(0.2)),
        size=alt.condition(hover, alt.value(200), alt.value(30))).add_params(legend, hover, menu)""",
    "rect": "base.mark_rect().encode(x='kind', y='sex', color=alt.Color('mean(mass)').scale(scheme='blues'))",
    "boxplot": "base.mark_boxplot().encode(x='mass', y='kind').configure_view(stroke=None).configure_axis(grid=False)",
    "arc": "base.mark_arc(innerRadius=40).encode(theta='count()', color='kind')",
}
UNSKETCHED = {
    "treemap": "px.treemap(whole, path=['kind', 'sex'], values='mass', color='mass')",
    "sunburst": "px.sunburst(whole, path=['kind', 'sex'], values='mass')",
    "density": "px.density_heatmap(df, 'mass', 'bill (mm)')",
    "percent": "px.histogram(df, 'mass', histnorm='percent')",
    "matrix": "px.scatter_matrix(df, ['mass', 'bill (mm)'])",
    "3d": "px.scatter_3d(df, 'mass', 'bill (mm)', 'day')",
    "polar": "px.line_polar(df.head(), 'mass', 'kind')",
    "funnel": "px.funnel(df.head(), 'mass', 'kind')",
    "gantt": "px.timeline(df.head().assign(end=df.day.max()), 'day', 'end', 'kind')",
    "sankey": "go.Figure(go.Sankey(node={'label': ['a', 'b']}, link={'source': [0], 'target': [1], 'value': [2]}))",
    "table": "go.Figure(go.Table(header={'values': ['a']}, cells={'values': [[1, 2]]}))",
    "regression": "points + points.transform_regression('mass', 'bill (mm)').mark_line()",
    "filtered": "points.transform_filter(alt.FieldOneOfPredicate(field='kind', oneOf=['<5 kg']))",
    "repeated": "base.mark_point().encode(alt.X(alt.repeat(), type='quantitative')).repeat(['mass', 'bill (mm)'])",
    "errorbar": "base.mark_errorbar(extent='ci').encode(x='mass', y='kind')",
    "shares": "base.mark_bar().encode(alt.X('count()').stack('normalize'), y='kind', color='sex')",
}
# With the word that the reason must have. URL is an address.
REFUSED = {
    "link": ("links", """px.bar(df, 'kind', 'mass', title=f'<a href="{URL}/link">Source</a>')"""),
    "logo": ("URL", "px.bar(df, 'kind', 'mass').add_layout_image(source=f'{URL}/logo.png', sizex=1, sizey=1)"),
    "logo button": (
        "URL",
        """px.bar(df, 'kind', 'mass').update_layout(updatemenus=[{'buttons': [
            {'method': 'relayout', 'args': ['images[0].source', f'{URL}/button.png']}]}])""",
    ),
    "photo": ("URL", "go.Figure(go.Image(source=f'{URL}/photo.png'))"),
    "background": ("URL", """px.bar(df, 'kind', 'mass', title=f'<span style="cursor:url({URL}/css),auto">a</span>')"""),
    "choropleth": ("map", "px.choropleth(geojson=f'{URL}/shapes.json', locations=['a'], color=[1])"),
    "tiles": ("map", "px.scatter_map(lat=[1], lon=[2], map_style=f'{URL}/style.json')"),
    "tex": ("LaTeX", r"px.bar(df, 'kind', 'mass', title=r'$\alpha$')"),
    "remote data": ("URL", "alt.Chart(f'{URL}/data.json').mark_point().encode(x='a:Q')"),
    "href": ("links", "alt.Chart(df.assign(page=URL)).mark_point().encode(x='mass', y='mass', href='page')"),
    "image mark": ("URL", "alt.Chart(df.assign(at=f'{URL}/mark.png')).mark_image().encode(x='mass', url='at')"),
    "thumbnail": (
        "URL",
        "alt.Chart(df.assign(image=f'{URL}/tip.png')).mark_point().encode(x='mass', tooltip=['image'])",
    ),
    "all columns": ("URL", "alt.Chart(df.assign(image=URL)).mark_point(tooltip={'content': 'data'}).encode(x='mass')"),
    "own colours": ("URL", "alt.Chart(df.assign(c=f'url({URL})')).mark_bar().encode(alt.Fill('c', scale=None))"),
    "geoshape": ("map", "base.mark_geoshape()"),
    "calculate": ("expression", "points.transform_calculate(kg='datum.mass / 1000')"),
    "datum": ("expression", "points.transform_filter(alt.datum.mass > 4000)"),
    "test": ("expression", "points.encode(color=alt.condition('datum.mass > 1', alt.value('red'), alt.value('blue')))"),
    "label": ("expression", "points.encode(alt.X('mass', axis=alt.Axis(labelExpr='datum.label')))"),
    "event": ("expression", "points.add_params(alt.selection_point(on='click[event.shiftKey]'))"),
    "quoted format": ("allow-list", """points.encode(alt.X('mass', axis=alt.Axis(format='0 "g"')))"""),
    "hours": ("allow-list", "points.transform_filter({'field': 'day', 'timeUnit': 'hours', 'equal': 'now()'})"),
}


@cache
def namespace():
    exec(SET_UP, names := {})
    return names


def made(expression, url="http://127.0.0.1:9"):
    return eval(f"({expression})", namespace() | {"URL": url})
