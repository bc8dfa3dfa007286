"""The names that a chart may use: those of Plotly's and Vega-Lite's schemas that neither load nor run anything.

A name that a later version adds is refused until it is listed here.
"""


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


PLOTLY_TRACES = names(
    """
    bar barpolar box candlestick contour funnel funnelarea heatmap histogram histogram2d histogram2dcontour icicle
    image indicator mesh3d ohlc parcats parcoords pie quiver sankey scatter scatter3d scattergl scatterpolar
    scatterpolargl scatterternary scatterternarygl splom sunburst surface table treemap violin waterfall
    """
)
# What `type` may be besides a trace's: that of an axis, a shape, an error bar, a menu and so on.
PLOTLY_OTHER_TYPES = names(
    """
    - buttons category circle constant constraint data date dropdown horizontal levels line linear log multicategory
    none orthographic path percent perspective radial rect sqrt vertical
    """
)
PLOTLY = names(
    """
    a aaxis active activebgcolor activecolor activeselection activeshape add align alignmentgroup alphahull ambient
    anchor angle angleref angularaxis annotationdefaults annotations args args2 arrangement array arrayminus
    arrowcolor arrowhead arrowlen arrowref arrowside arrowsize arrowwidth aspectmode aspectratio autobinx autobiny
    autocolorscale autocontour autoexpand automargin autorange autorangeoptions autoshift autosize autotickangles
    autotypenumbers ax axis axref ay ayref b backgroundcolor backoff bandwidth bar barcornerradius bargap
    bargroupgap barmode barnorm base baseframe baseratio baxis bdata bgcolor bingroup bordercolor borderpad
    borderwidth bottom bounds box boxgap boxgroupgap boxmean boxmode boxpoints branchvalues bundlecolors
    buttondefaults buttons c calendar camera captureevents categoryarray categoryorder cauto caxis cells center
    clickanywhere clickmode clicktoshow clipmax clipmin cliponaxis close cmax cmid cmin color coloraxis colorbar
    coloring colormodel colors colorscale colorscaledefaults colorscales colorway column columnorder columns
    columnwidth computed connectgaps connector constrain constraintext constraintoward constraintrange contour
    contours copy_ystyle copy_zstyle cornerradius count counts cumulative currentbin currentvalue customdata dash
    data datarevision decreasing delaunayaxis delta depthfade diagonal diffuse dimensiondefaults dimensions
    direction displayindex diverging dividercolor dividerwidth dlabel domain domainpad dr dragmode drawdirection
    dtheta dtick dtickrange dtype duration dvalue dx dy easing edgeshape editable editrevision enabled end
    entrywidth entrywidthmode error_x error_y error_z execute exponentformat extendfunnelareacolors
    extendiciclecolors extendpiecolors extendsunburstcolors extendtreemapcolors eye facecolor facenormalsepsilon
    family fgcolor fgopacity fill fillcolor fillgradient fillmode fillpattern fillrule fixedrange flatshading flip
    font format frame frames fresnel fromcurrent funnelareacolorway funnelgap funnelgroupgap funnelmode gauge
    gradient grid gridcolor griddash gridshape gridwidth group groupclick groupdoubleclick groupnorm groups
    grouptitlefont header height hiddenlabels hidesurface high highlight highlightcolor highlightwidth histfunc
    histnorm hole hoveranywhere hovercolor hoverdistance hoverformat hoverinfo hoverlabel hovermode hoveron
    hoverongaps hoversort hoversubplots hovertemplate hovertemplatefallback hovertext i iciclecolorway ids include
    increasing indentation insiderange insidetextanchor insidetextfont insidetextorientation intensity intensitymode
    itemclick itemdoubleclick itemheight itemsizing itemwidth j jitter k l label label0 labelalias labelangle
    labelfont labelformat labels labelside layer layout leaf left legend legendgroup legendgrouptitle legendrank
    legendwidth len lengthfactor lengthmode lenmode level lighting lightposition line linecolor lineposition
    linewidth link low lowerfence margin marker matches maxallowed maxdepth maxdisplayed maxheight mean meanline
    measure median meta method min minallowed minexponent minor minorloglabels minorticklen minreducedheight
    minreducedwidth minsize mirror mode modebar multiselect name namelength nbinsx nbinsy ncontours newselection
    newshape node notched notchspan notchwidth nticks number offset offsetgroup opacity opacityscale open operation
    ordering orientation outliercolor outlierwidth outlinecolor outlinewidth outsidetextfont overlaying packing pad
    padding paper_bgcolor parents path pathbar pattern period piecolorway plot_bgcolor pointpos points polar
    position prefix project projection pull q1 q3 quartilemethod r r0 radialaxis range rangebreakdefaults
    rangebreaks rangefont rangemode rangeselector rangeslider redraw reference relative remove reversescale right
    root rotation roughness row roworder rows scale scaleanchor scalegroup scalemode scaleratio scattergap
    scattermode scene sd sdmultiple sector selectdirection selected selectedpoints selectiondefaults
    selectionrevision selections separatethousands separators sequential sequentialminus shadow shape shapedefaults
    shapes shift show showactive showarrow showaxeslabels showbackground showdividers showexponent showgrid
    showlabels showlegend showline showlines showlowerhalf showscale showspikes showticklabels showtickprefix
    showticksuffix showupperhalf showwhiskers side simplify size sizemin sizemode sizeref sliderdefaults sliders
    smoothing solidity sort sortpaths source span spanmode specular spikecolor spikedash spikedistance spikemode
    spikesides spikesnap spikethickness split squarifyratio stackgaps stackgroup standoff start startarrowhead
    startarrowsize startstandoff step stepdefaults stepmode steps stop style subplot subplots subtitle suffix sum
    sunburstcolorway surfaceaxis surfacecolor symbol symmetric t target template templateitemname ternary text
    textangle textcase textfont textinfo textposition textrank texttemplate texttemplatefallback theta theta0
    thetaunit thickness thicknessmode threshold tick0 tickangle tickcolor tickfont tickformat tickformatstopdefaults
    tickformatstops ticklabelindex ticklabelmode ticklabeloverflow ticklabelposition ticklabelshift
    ticklabelstandoff ticklabelstep ticklen tickmode tickprefix ticks tickson ticksuffix ticktext tickvals tickwidth
    tiling title titleclick titledoubleclick top totals tracegroupgap traceorder traceref tracerefminus traces
    transition transpose treemapcolorway type u uhoverformat uid uirevision unifiedhovertitle uniformtext unselected
    up updatemenudefaults updatemenus upperfence usecolormap v valign value valueformat valueminus values
    valuesuffix variant vertexcolor vertexnormalsepsilon vhoverformat violingap violingroupgap violinmode visible
    waterfallgap waterfallgroupgap waterfallmode weight whiskerwidth width x x0 x0shift x1 x1shift xanchor xaxes
    xaxis xbingroup xbins xcalendar xclick xgap xhoverformat xpad xperiod xperiod0 xperiodalignment xref xshift
    xside xsizemode xtype y y0 y0shift y1 y1shift yanchor yaxes yaxis ybingroup ybins ycalendar yclick ygap
    yhoverformat ypad yperiod yperiod0 yperiodalignment yref yshift yside ysizemode ytype z zauto zaxis zcalendar
    zeroline zerolinecolor zerolinelayer zerolinewidth zhoverformat zmax zmid zmin zorder zsmooth
    """
)
VEGA_LITE = names(
    """
    aggregate align anchor and angle arc area argmax argmin aria as aspect autosize axis axisBand axisBottom
    axisDiscrete axisLeft axisPoint axisQuantitative axisRight axisTemporal axisTop axisX axisXBand axisXDiscrete
    axisXPoint axisXQuantitative axisXTemporal axisY axisYBand axisYDiscrete axisYPoint axisYQuantitative
    axisYTemporal background band bandPaddingInner bandPaddingOuter bandPosition bandSize
    bandWithNestedOffsetPaddingInner bandWithNestedOffsetPaddingOuter bandwidth bar barBandPaddingInner base
    baseline bin binSpacing bind binned bins blend borders bottom bounds box boxplot category center circle clamp
    clear clip clipHeight color column columnPadding columns concat condition config constant contains content
    continuousBandSize continuousHeight continuousPadding continuousWidth cornerRadius cornerRadiusBottomLeft
    cornerRadiusBottomRight cornerRadiusEnd cornerRadiusTopLeft cornerRadiusTopRight count countTitle counts
    cumulative cursor data datasets date datum day default density description detail dir direction disable
    discreteBandSize discreteHeight discreteWidth diverging divide domain domainCap domainColor domainDash
    domainDashOffset domainMax domainMid domainMin domainOpacity domainRaw domainWidth dx dy ellipsis empty encoding
    encodings endAngle equal errorband errorbar exponent extent facet field fieldTitle fields fill fillColor
    fillOpacity filled filter flatten fold font fontSize fontStyle fontWeight for format formatType frame from gamma
    gradient gradientDirection gradientHorizontalMaxLength gradientHorizontalMinLength gradientLabelLimit
    gradientLabelOffset gradientLength gradientOpacity gradientStrokeColor gradientStrokeWidth gradientThickness
    gradientVerticalMaxLength gradientVerticalMinLength grid gridAlign gridCap gridColor gridDash gridDashOffset
    gridOpacity gridWidth group-subtitle group-title groupby gt gte guide-label guide-title hconcat header
    headerColumn headerFacet headerRow heatmap height hours ignorePeers impute innerRadius interpolate interval
    invalid joinaggregate key keyvals labelAlign labelAnchor labelAngle labelBaseline labelBound labelColor
    labelFlush labelFlushOffset labelFont labelFontSize labelFontStyle labelFontWeight labelLimit labelLineHeight
    labelOffset labelOpacity labelOrient labelOverlap labelPadding labelSeparation labels layer layout left legend
    legendX legendY limit line lineBreak lineHeight loess lookup lt lte mark max maxBandSize maxExtent maxFontSize
    maxOpacity maxSize maxStrokeWidth maxbins maxsteps median method milliseconds min minBandSize minExtent
    minFontSize minOpacity minSize minStrokeWidth minstep minsteps minutes month name nearest nice
    normalizedNumberFormat not numberFormat offset offsetBandPaddingInner offsetBandPaddingOuter on oneOf op opacity
    options or order ordinal orient outerRadius outliers padAngle padding paddingInner paddingOuter param params
    pivot point pointPadding position probs quantile quantileCount quantizeCount quarter r1 r2 radius radius2
    radius2Offset radiusOffset ramp range rangeMax rangeMin rect rectBandPaddingInner regression repeat rescale
    resize resolve reverse right round row rowPadding rule sample scale scheme seconds select selection shape size
    smooth sort spacing spec square stack start startAngle step steps stop stops stroke strokeCap strokeColor
    strokeDash strokeDashOffset strokeJoin strokeMiterLimit strokeOffset strokeOpacity strokeWidth style subtitle
    subtitleColor subtitleFont subtitleFontSize subtitleFontStyle subtitleFontWeight subtitleLineHeight
    subtitlePadding symbol symbolBaseFillColor symbolBaseStrokeColor symbolDash symbolDashOffset symbolDirection
    symbolFillColor symbolLimit symbolOffset symbolOpacity symbolSize symbolStrokeColor symbolStrokeWidth symbolType
    tension test text theta theta2 theta2Offset thetaOffset thickness tick tickBand tickBandPaddingInner tickCap
    tickColor tickCount tickDash tickDashOffset tickExtra tickMinStep tickOffset tickOpacity tickRound tickSize
    tickWidth ticks time timeFormat timeUnit timeUnitBandPosition timeUnitBandSize title titleAlign titleAnchor
    titleAngle titleBaseline titleColor titleFont titleFontSize titleFontStyle titleFontWeight titleLimit
    titleLineHeight titleOpacity titleOrient titlePadding titleX titleY toggle tooltip tooltipFormat top trail
    transform translate type unionWith unit unselectedOpacity useUnaggregatedDomain utc valid value values vconcat
    view views week width window x x1 x2 x2Offset xError xError2 xOffset xReverse y y1 y2 y2Offset yError yError2
    yOffset year zero zindex zoom
    """
)
